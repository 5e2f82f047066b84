// The Runge-Kutta steps of models/solvers.py.
functions {
  real change(real C, real inflow, real K_m, real capacity) {
    return inflow - capacity * C / (K_m + C);
  }
}
data {
  int N_t;
  real t0, D, V;
  vector[N_t] times, C_hat;
}
transformed data {
  real h = 0.0625;
  array[N_t] int steps = to_int(to_array_1d(round((times - append_row(t0, head(times, N_t - 1))) / h)));
}
parameters {
  real<lower=0> k_a, K_m, V_m, sigma;
}
model {
  array[N_t] real concentrations;
  real C = 0, inflow = D * k_a / V, fading = exp(-k_a * h / 2), capacity = V_m / V;
  for (n in 1:N_t) {
    for (i in 1:steps[n]) {
      real midway = inflow * fading;
      real k1 = change(C, inflow, K_m, capacity);
      real k2 = change(C + h / 2 * k1, midway, K_m, capacity);
      real k3 = change(C + h / 2 * k2, midway, K_m, capacity);
      inflow = midway * fading;
      C += h / 6 * (k1 + 2 * (k2 + k3) + change(C + h * k3, inflow, K_m, capacity));
    }
    concentrations[n] = C;
  }
  {k_a, K_m, V_m, sigma} ~ cauchy(0, 1);
  C_hat ~ lognormal(log(concentrations), sigma);
}
