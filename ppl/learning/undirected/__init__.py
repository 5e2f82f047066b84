"""Learning models whose factors need normalising.

`field` reads a program's finite sites as a Markov random field, of one row if `copies` proves that enough.
`pseudolikelihood` and `contrastive` fit it by its `conditionals`. `crf` and `attributes` stand apart.
"""
