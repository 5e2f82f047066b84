data {
  int N;
  row_vector[N] y;
}
parameters {
  simplex[2] theta1, theta2;
  positive_ordered[2] mu;
}
model {
  matrix[2, N] log_emissions = -0.5 * append_row(square(y - mu[1]), square(y - mu[2]));
  mu ~ normal([3, 10], 1);
  target += hmm_marginal(log_emissions, append_row(theta1', theta2'), [0.5, 0.5]');
}
