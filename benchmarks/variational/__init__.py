"""SVI: time to the same ELBO beside NumPyro and BlackJAX, and accuracy on the reference posteriors."""
