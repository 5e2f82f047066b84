data {
  int N, J;
  array[N] int county_idx;
  vector[N] log_uppm, floor_measure, log_radon;
}
transformed data {
  matrix[N, 2] predictors = append_col(log_uppm, floor_measure);
}
parameters {
  real mu_alpha;
  real<lower=0> sigma_alpha, sigma_y;
  vector[2] beta;
  vector[J] alpha_raw;
}
transformed parameters {
  vector[J] alpha = mu_alpha + sigma_alpha * alpha_raw;
}
model {
  mu_alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  {sigma_alpha, sigma_y} ~ std_normal();
  alpha_raw ~ std_normal();
  log_radon ~ normal_id_glm(predictors, alpha[county_idx], beta, sigma_y);
}
