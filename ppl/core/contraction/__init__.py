"""Sums of products of tables, planned once and then run for any values of the evidence.

`terms` writes the computation down, `buckets` derives it from an elimination order, `layout` turns it into
array operations, and a `Plan` runs those in one of the `semirings`. `direct` answers a small question that
is asked too seldom to repay a plan.
"""
