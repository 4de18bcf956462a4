"""The posteriors in Stan, vectorised where the language allows it.

Each program has PyMC's parameters in PyMC's order, with the same transforms, so both can be given the same point.
Hence PyMC's map to the simplex is written out, and matrices are transposed: Stan stores them by columns.
"""

_SIMPLEX = "functions { vector log_simplex(vector free) { return log_softmax(append_row(free, -sum(free))); } }"
_GROUPS = ("age", "edu", "age_edu", "state", "region_full")


def _for_groups(text):
    return " ".join(text.replace("GROUP", group) for group in _GROUPS)


PROGRAMS = {
    "eight_schools": """
        data { int J; vector[J] y, sigma; }
        parameters { real mu; real<lower=0> spread; vector[J] z; }
        model { mu ~ normal(0, 5); spread ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(mu + spread * z, sigma); }
    """,
    "radon": """
        data { int N, J; array[N] int county_idx; vector[N] log_uppm, floor_measure, log_radon; }
        parameters { real mu; real<lower=0> spread; vector[J] z; vector[2] slopes; real<lower=0> noise; }
        model {
          vector[J] county = mu + spread * z;
          mu ~ normal(0, 10); spread ~ std_normal(); z ~ std_normal(); slopes ~ normal(0, 10); noise ~ std_normal();
          log_radon ~ normal(county[county_idx] + slopes[1] * log_uppm + slopes[2] * floor_measure, noise);
        }
    """,
    "diamonds": """
        data { int N, K; matrix[N, K] X; vector[N] Y; }
        transformed data { matrix[N, K - 1] centred; for (k in 2:K) centred[, k - 1] = X[, k] - mean(X[, k]); }
        parameters { real intercept; vector[K - 1] slopes; real<lower=0> noise; }
        model {
          intercept ~ student_t(3, 8, 10); slopes ~ std_normal(); noise ~ student_t(3, 0, 10);
          Y ~ normal_id_glm(centred, intercept, slopes, noise);
        }
    """,
    "garch": """
        data { int T; vector[T] y; real sigma1; }
        parameters { real mu; real<lower=0> base; real<lower=0, upper=1> shock; real<lower=0, upper=1 - shock> memory; }
        model {
          vector[T] sigma;
          sigma[1] = sigma1;
          for (t in 2:T) sigma[t] = sqrt(base + shock * square(y[t - 1] - mu) + memory * square(sigma[t - 1]));
          y ~ normal(mu, sigma);
        }
    """,
    "hmm": _SIMPLEX
    + """
        data { int N; vector[N] y; }
        parameters { matrix[1, 2] free; ordered[2] means; }
        model {
          vector[2] from1 = log_simplex(free[, 1]), from2 = log_simplex(free[, 2]);
          vector[N] emit1 = -0.5 * square(y - means[1]), emit2 = -0.5 * square(y - means[2]);
          real in1 = emit1[1], in2 = emit2[1];
          for (t in 2:N) {
            real next1 = log_sum_exp(in1 + from1[1], in2 + from2[1]) + emit1[t];
            in2 = log_sum_exp(in1 + from1[2], in2 + from2[2]) + emit2[t];
            in1 = next1;
          }
          means ~ normal([3, 10]', 1);
          target += sum(from1) + sum(from2) + log_sum_exp(in1, in2);
        }
    """,
    "gauss_mix": """
        data { int N; vector[N] y; }
        parameters { ordered[2] means; real<lower=0, upper=1> share; vector<lower=0>[2] spreads; }
        model {
          vector[N] one = log(share / spreads[1]) - 0.5 * square((y - means[1]) / spreads[1]);
          vector[N] other = log((1 - share) / spreads[2]) - 0.5 * square((y - means[2]) / spreads[2]);
          means ~ normal(0, 2); share ~ beta(5, 5); spreads ~ normal(0, 2);
          target += sum(one + log1p_exp(other - one));
        }
    """,
    "gp_poisson": """
        data { int N; array[N] real x; array[N] int k; }
        parameters { real<lower=0> height, scale; vector[N] z; }
        model {
          matrix[N, N] covariance = gp_exp_quad_cov(x, height, scale) + diag_matrix(rep_vector(1e-10, N));
          height ~ normal(0, 2); scale ~ gamma(25, 4); z ~ std_normal();
          k ~ poisson_log(cholesky_decompose(covariance) * z);
        }
    """,
    "election": f"""
        data {{
          int N; array[N] int y; vector[N] black, female, v_prev_full;
          {_for_groups("int n_GROUP; array[N] int GROUP;")}
        }}
        transformed data {{ vector[N] both = female .* black; }}
        parameters {{ vector[5] b; {_for_groups("real<lower=0, upper=100> s_GROUP; vector[n_GROUP] by_GROUP;")} }}
        model {{
          b ~ normal(0, 100); {_for_groups("by_GROUP ~ normal(0, s_GROUP);")}
          y ~ bernoulli_logit(
            b[1] + b[2] * black + b[3] * female + b[5] * both + b[4] * v_prev_full {_for_groups("+ by_GROUP[GROUP]")}
          );
        }}
    """,
    "lda": _SIMPLEX
    + """
        data { int N, M, V; array[N] int doc, w; vector[5] alpha; vector[V] beta; }
        parameters { matrix[4, M] free_shares; matrix[V - 1, 5] free_words; }
        model {
          matrix[5, M] shares;
          vector[N] chance = rep_vector(0, N);
          for (m in 1:M) shares[, m] = log_simplex(free_shares[, m]);
          target += sum(alpha' * shares);
          for (k in 1:5) {
            vector[V] words = log_simplex(free_words[, k]);
            target += dot_product(beta, words);
            chance += exp(shares[k]')[doc] .* exp(words)[w];
          }
          target += sum(log(chance));
        }
    """,
    "neural_net": """
        data { int N, M, K; matrix[N, M] x; array[N] int y; }
        transformed data { matrix[M, N] images = x'; }
        parameters { real<lower=0> v1, v2; matrix[10, M] w1; vector[10] b1; matrix[K - 1, 10] w2; vector[K - 1] b2; }
        model {
          matrix[10, N] hidden = tanh(w1 * images + rep_matrix(b1, N));
          matrix[K, N] logits = append_row(rep_row_vector(1, N), w2 * hidden + rep_matrix(b2, N));
          v1 ~ inv_gamma(0.25, 0.25 * square(0.05 / square(M))); v2 ~ inv_gamma(0.25, 0.25 * square(0.05 / 100));
          to_vector(w1) ~ normal(0, sqrt(v1)); to_vector(w2) ~ normal(0, sqrt(v2));
          b1 ~ std_normal(); b2 ~ std_normal();
          for (n in 1:N) y[n] ~ categorical_logit(logits[, n]);
        }
    """,
    "lotka_volterra": """
        functions {
          vector growth(real time, vector counts, vector rates) {
            return [(rates[1] - rates[2] * counts[2]) * counts[1], (rates[4] * counts[1] - rates[3]) * counts[2]]';
          }
        }
        data { int N; array[N] real ts; vector[2] y_init; matrix[N, 2] y; }
        parameters { vector<lower=0>[4] rates; vector<lower=0>[2] start, noise; }
        model {
          array[N] vector[2] counts = ode_rk45_tol(growth, start, 0, ts, 1e-5, 1e-3, 500, rates);
          rates ~ normal([1, 0.05, 1, 0.05]', [0.5, 0.05, 0.5, 0.05]');
          start ~ lognormal(log(10), 1); noise ~ lognormal(-1, 1); y_init ~ lognormal(log(start), noise);
          for (k in 1:2) y[, k] ~ lognormal(log(counts[, k]), noise[k]);
        }
    """,
    "spatial_icar": """
        data { int N, N_edges; array[N_edges] int node1, node2; array[N] int y; vector[N] E; real scaling_factor; }
        transformed data { vector[N] log_exposure = log(E); }
        parameters { real<lower=0, upper=1> share; vector[N] own, spatial; real intercept; real<lower=0> spread; }
        model {
          vector[N] effects = sqrt(1 - share) * own + sqrt(share / scaling_factor) * spatial;
          share ~ beta(0.5, 0.5); own ~ std_normal(); intercept ~ std_normal(); spread ~ std_normal();
          target += -0.5 * dot_self(spatial[node1] - spatial[node2]);
          sum(spatial) ~ normal(0, 0.001 * N);
          y ~ poisson_log(log_exposure + intercept + effects * spread);
        }
    """,
    "ordinal": """
        data { int N; matrix[N, 3] x; array[N] int school, y; }
        parameters { vector[3] slopes; vector[8] schools; ordered[6] cuts; }
        model {
          slopes ~ std_normal(); schools ~ std_normal(); cuts ~ normal(linspaced_vector(6, -2, 2), 1);
          y ~ ordered_logistic(x * slopes + schools[school], cuts);
        }
    """,
}
