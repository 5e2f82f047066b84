"""SMC beside BlackJAX and `particles`, in time to the same variance of the log evidence."""
