functions {
  vector weights(data vector decay_rates, real amplitude, real scale, vector z) {
    return amplitude * (2 * pi()) ^ 0.25 * sqrt(scale) * exp(-square(scale) * decay_rates) .* z;
  }
}
data {
  int N, NBgp_1, NBgp_sigma_1;
  matrix[N, NBgp_1] Xgp_1;
  matrix[NBgp_1, 1] slambda_1;
  matrix[N, NBgp_sigma_1] Xgp_sigma_1;
  matrix[NBgp_sigma_1, 1] slambda_sigma_1;
  vector[N] Y;
}
transformed data {
  vector[NBgp_1] rates = square(slambda_1[:, 1]) / 4;
  vector[NBgp_sigma_1] sigma_rates = square(slambda_sigma_1[:, 1]) / 4;
}
parameters {
  real Intercept, Intercept_sigma;
  real<lower=0> sdgp_1, sdgp_sigma_1, lscale_1, lscale_sigma_1;
  vector[NBgp_1] zgp_1;
  vector[NBgp_sigma_1] zgp_sigma_1;
}
model {
  vector[N] wiggle = Xgp_sigma_1 * weights(sigma_rates, sdgp_sigma_1, lscale_sigma_1, zgp_sigma_1);
  Intercept ~ student_t(3, -13, 36);
  Intercept_sigma ~ student_t(3, 0, 10);
  {sdgp_1, sdgp_sigma_1} ~ student_t(3, 0, 36);
  {lscale_1, lscale_sigma_1} ~ inv_gamma(1.124909, 0.0177);
  zgp_1 ~ std_normal();
  zgp_sigma_1 ~ std_normal();
  Y ~ normal_id_glm(Xgp_1, Intercept, weights(rates, sdgp_1, lscale_1, zgp_1), exp(Intercept_sigma + wiggle));
}
