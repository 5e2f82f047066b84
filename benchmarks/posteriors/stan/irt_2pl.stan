data {
  int I, J;
  array[I, J] int y;
}
transformed data {
  array[I * J] int answers = to_array_1d(y);
}
parameters {
  real<lower=0> sigma_theta, sigma_a, sigma_b;
  real mu_b;
  vector[J] theta;
  vector<lower=0>[I] a;
  vector[I] b;
}
model {
  {sigma_theta, sigma_a, sigma_b} ~ cauchy(0, 2);
  mu_b ~ normal(0, 5);
  theta ~ normal(0, sigma_theta);
  a ~ lognormal(0, sigma_a);
  b ~ normal(mu_b, sigma_b);
  // One product gives every a[i] * (theta[j] - b[i]), in the order of the answers.
  answers ~ bernoulli_logit(to_vector(append_col(theta, rep_vector(-1, J)) * append_col(a, a .* b)'));
}
