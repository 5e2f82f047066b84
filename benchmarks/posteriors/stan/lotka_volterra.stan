// The Runge-Kutta steps of models/solvers.py, on the logarithms of the populations.
functions {
  real prey_rate(real log_lynx, array[] real theta) {
    return theta[1] - theta[2] * exp(log_lynx);
  }
  real predator_rate(real log_hare, array[] real theta) {
    return theta[4] * exp(log_hare) - theta[3];
  }
}
data {
  int N;
  vector[N] ts;
  vector[2] y_init;
  matrix[N, 2] y;
}
transformed data {
  real h = 0.25;
  array[N] int steps = to_int(to_array_1d(round((ts - append_row(0, head(ts, N - 1))) / h)));
}
parameters {
  array[4] real<lower=0> theta;
  vector<lower=0>[2] z_init, sigma;
}
model {
  array[N] real log_hares, log_lynxes;
  real u = log(z_init[1]), v = log(z_init[2]);
  for (n in 1:N) {
    for (i in 1:steps[n]) {
      real du1 = prey_rate(v, theta), dv1 = predator_rate(u, theta);
      real du2 = prey_rate(v + h / 2 * dv1, theta), dv2 = predator_rate(u + h / 2 * du1, theta);
      real du3 = prey_rate(v + h / 2 * dv2, theta), dv3 = predator_rate(u + h / 2 * du2, theta);
      real du4 = prey_rate(v + h * dv3, theta), dv4 = predator_rate(u + h * du3, theta);
      u += h / 6 * (du1 + 2 * (du2 + du3) + du4);
      v += h / 6 * (dv1 + 2 * (dv2 + dv3) + dv4);
    }
    log_hares[n] = u;
    log_lynxes[n] = v;
  }
  theta ~ normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]);
  z_init ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  y_init ~ lognormal(log(z_init), sigma);
  y[:, 1] ~ lognormal(log_hares, sigma[1]);
  y[:, 2] ~ lognormal(log_lynxes, sigma[2]);
}
