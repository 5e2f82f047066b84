data {
  int N;
  vector[N] mom_hs, mom_iq, kid_score;
}
transformed data {
  matrix[N, 3] predictors = append_col(append_col(mom_hs, mom_iq), mom_hs .* mom_iq);
}
parameters {
  vector[4] beta;
  real<lower=0> sigma;
}
model {
  sigma ~ cauchy(0, 2.5);
  kid_score ~ normal_id_glm(predictors, beta[1], beta[2:4], sigma);
}
