// Six programs of wide.py with their gradients, as a careful person would write them.
// Each takes a size, the program's arguments, its results, and any scratch space. by_hand.py allocates the last two.
#include <math.h>
#include <stdint.h>
#include <string.h>

#define IN const double *restrict
#define OUT double *restrict

// A pair pulls equally on both of its bodies, so one pass gives the gradient too.
void nbody(int64_t n, IN position, IN mass, OUT value, OUT gradient, OUT columns) {
    double *x = columns, *y = x + n, *z = y + n, total = 0;
    for (int64_t i = 0; i < n; i++)
        x[i] = position[3 * i], y[i] = position[3 * i + 1], z[i] = position[3 * i + 2];
    for (int64_t i = 0; i < n; i++) {
        double potential = 0, pull_x = 0, pull_y = 0, pull_z = 0;
        for (int64_t j = 0; j < n; j++) {
            double dx = x[i] - x[j], dy = y[i] - y[j], dz = z[i] - z[j];
            double nearness = 1 / sqrt(dx * dx + dy * dy + dz * dz + 0.01);
            double term = mass[j] * nearness, pull = term * nearness * nearness;
            potential += term;
            pull_x += pull * dx, pull_y += pull * dy, pull_z += pull * dz;
        }
        total += mass[i] * potential;
        gradient[3 * i] = -2 * mass[i] * pull_x;
        gradient[3 * i + 1] = -2 * mass[i] * pull_y;
        gradient[3 * i + 2] = -2 * mass[i] * pull_z;
    }
    *value = total;
}

enum { FEATURES = 8, CLASSES = 3, BLOCK = 200 };

// Each block of cases is transposed, so that vectors run across cases. A loop over the classes would prevent that.
void softmax_regression(int64_t n, IN weights, IN features, const int64_t *restrict labels, OUT value, OUT gradient) {
    double total = 0, x[FEATURES][BLOCK], error[CLASSES][BLOCK];
    memset(gradient, 0, FEATURES * CLASSES * sizeof *gradient);
    for (int64_t first = 0; first < n; first += BLOCK) {
        int count = n - first < BLOCK ? n - first : BLOCK, label[BLOCK];
        for (int i = 0; i < count; i++) label[i] = labels[first + i];
        for (int i = 0; i < count; i++)
            for (int f = 0; f < FEATURES; f++) x[f][i] = features[(first + i) * FEATURES + f];
        for (int i = 0; i < count; i++) {
            double a = 0, b = 0, c = 0;
            for (int f = 0; f < FEATURES; f++)
                a += x[f][i] * weights[3 * f], b += x[f][i] * weights[3 * f + 1], c += x[f][i] * weights[3 * f + 2];
            double top = fmax(a, fmax(b, c)), odds_a = exp(a - top), odds_b = exp(b - top), odds_c = exp(c - top);
            double sum = odds_a + odds_b + odds_c, share = 1 / sum;
            double is_a = label[i] == 0, is_b = label[i] == 1, is_c = 1 - is_a - is_b;
            total += top + log(sum) - is_a * a - is_b * b - is_c * c;
            error[0][i] = odds_a * share - is_a;
            error[1][i] = odds_b * share - is_b;
            error[2][i] = odds_c * share - is_c;
        }
        for (int f = 0; f < FEATURES; f++) {
            double a = 0, b = 0, c = 0;
            for (int i = 0; i < count; i++)
                a += x[f][i] * error[0][i], b += x[f][i] * error[1][i], c += x[f][i] * error[2][i];
            gradient[3 * f] += a, gradient[3 * f + 1] += b, gradient[3 * f + 2] += c;
        }
    }
    *value = total;
}

enum { STATES = 5, PADDED_STATES = 8, PADDED_PAIRS = 28 };  // whole vectors for log and exp

static double emission(double seen, double mean) { return -0.5 * (seen - mean) * (seen - mean); }

// In logarithms, as the program is. `origins` keeps each step's chance of having come from one state to another.
void hidden_markov(int64_t n, IN transitions, IN means, IN seen, OUT value, OUT d_transitions, OUT d_means,
                   OUT origins) {
    double belief[STATES];
    for (int k = 0; k < STATES; k++) belief[k] = emission(seen[0], means[k]);
    for (int64_t t = 1; t < n; t++) {
        double paths[PADDED_PAIRS] = {0}, top[STATES], sums[PADDED_STATES] = {0, 0, 0, 0, 0, 1, 1, 1};
        double *origin = origins + t * PADDED_PAIRS;
        for (int to = 0; to < STATES; to++) {
            top[to] = -1e300;
            for (int from = 0; from < STATES; from++) {
                paths[from * STATES + to] = belief[from] + transitions[from * STATES + to];
                top[to] = fmax(top[to], paths[from * STATES + to]);
            }
        }
        for (int from = 0; from < STATES; from++)
            for (int to = 0; to < STATES; to++) paths[from * STATES + to] -= top[to];
#pragma omp simd
        for (int k = 0; k < PADDED_PAIRS; k++) origin[k] = exp(paths[k]);
        for (int to = 0; to < STATES; to++) {
            for (int from = 0; from < STATES; from++) sums[to] += origin[from * STATES + to];
            for (int from = 0; from < STATES; from++) origin[from * STATES + to] /= sums[to];
        }
#pragma omp simd
        for (int k = 0; k < PADDED_STATES; k++) sums[k] = log(sums[k]);
        for (int k = 0; k < STATES; k++) belief[k] = top[k] + sums[k] + emission(seen[t], means[k]);
    }

    double top = belief[0], sum = 0, chance[STATES];
    for (int k = 1; k < STATES; k++) top = fmax(top, belief[k]);
    for (int k = 0; k < STATES; k++) sum += chance[k] = exp(belief[k] - top);
    for (int k = 0; k < STATES; k++) chance[k] /= sum;
    *value = top + log(sum);

    memset(d_transitions, 0, STATES * STATES * sizeof *d_transitions);
    memset(d_means, 0, STATES * sizeof *d_means);
    for (int64_t t = n - 1;; t--) {
        for (int k = 0; k < STATES; k++) d_means[k] += chance[k] * (seen[t] - means[k]);
        if (t == 0) break;
        double earlier[STATES] = {0};
        for (int from = 0; from < STATES; from++)
            for (int to = 0; to < STATES; to++) {
                double both = origins[t * PADDED_PAIRS + from * STATES + to] * chance[to];
                d_transitions[from * STATES + to] += both;
                earlier[from] += both;
            }
        memcpy(chance, earlier, sizeof chance);
    }
}

enum { STEPS = 300 };

static double curvature(const double *u, int64_t i) { return u[i + 1] - 2 * u[i] + u[i - 1]; }

// `waves` has STEPS + 2 rows of n, and `rows` has 5. The ends are fixed, so their adjoints are never read.
void wave_inversion(int64_t n, IN medium, IN start, IN seen, OUT value, OUT gradient, OUT waves, OUT rows) {
    double *stiffness = rows, *force = rows + n, *adjoint = rows + 2 * n, *later = rows + 3 * n, *spare = rows + 4 * n;
    for (int64_t i = 1; i < n - 1; i++) stiffness[i] = 0.2 / (1 + exp(-medium[i - 1]));
    for (int64_t i = 0; i < n; i++) waves[i] = 0.9 * start[i], waves[n + i] = start[i];
    for (int t = 0; t < STEPS; t++) {
        double *before = waves + t * n, *now = before + n, *next = now + n;
        next[0] = now[0], next[n - 1] = now[n - 1];
#pragma omp simd
        for (int64_t i = 1; i < n - 1; i++) next[i] = 2 * now[i] - before[i] + stiffness[i] * curvature(now, i);
    }

    double total = 0;
    for (int64_t i = 0; i < n; i++) {
        double miss = waves[(STEPS + 1) * n + i] - seen[i];
        total += miss * miss;
        adjoint[i] = 2 * miss, later[i] = 0, force[i] = 0;
    }
    *value = total;

    memset(gradient, 0, (n - 2) * sizeof *gradient);
    for (int t = STEPS; t > 0; t--) {
#pragma omp simd
        for (int64_t i = 1; i < n - 1; i++) {
            gradient[i - 1] += adjoint[i] * curvature(waves + t * n, i);
            force[i] = stiffness[i] * adjoint[i];
        }
#pragma omp simd
        for (int64_t i = 1; i < n - 1; i++) spare[i] = 2 * adjoint[i] - later[i] + curvature(force, i);
        double *finished = later;
        later = adjoint, adjoint = spare, spare = finished;
    }
    for (int64_t i = 1; i < n - 1; i++) gradient[i - 1] *= stiffness[i] * (1 - stiffness[i] / 0.2);
}

static double dot_rows(const double *a, int r, int s) {
    return a[3 * r] * a[3 * s] + a[3 * r + 1] * a[3 * s + 1] + a[3 * r + 2] * a[3 * s + 2];
}

// The gradient of log det(A A' + I) / 2 is (A A' + I)^-1 A: two triangular solves for each column of A.
void small_choleskys(int64_t n, IN factors, OUT value, OUT gradient) {
    double total = 0;
    for (int64_t i = 0; i < n; i++) {
        const double *a = factors + 9 * i;
        double l00 = sqrt(dot_rows(a, 0, 0) + 1), over0 = 1 / l00;
        double l10 = dot_rows(a, 1, 0) * over0, l20 = dot_rows(a, 2, 0) * over0;
        double l11 = sqrt(dot_rows(a, 1, 1) + 1 - l10 * l10), over1 = 1 / l11;
        double l21 = (dot_rows(a, 2, 1) - l20 * l10) * over1;
        double l22 = sqrt(dot_rows(a, 2, 2) + 1 - l20 * l20 - l21 * l21), over2 = 1 / l22;
        total += log(l00 * l11 * l22);
        for (int k = 0; k < 3; k++) {
            double x = a[k] * over0, y = (a[3 + k] - l10 * x) * over1, z = (a[6 + k] - l20 * x - l21 * y) * over2;
            gradient[9 * i + 6 + k] = z = z * over2;
            gradient[9 * i + 3 + k] = y = (y - l21 * z) * over1;
            gradient[9 * i + k] = (x - l10 * y - l20 * z) * over0;
        }
    }
    *value = total;
}

enum { TALL = 64, WIDE = 8 };

static inline void symmetrise_tile(int64_t n, const float *restrict a, float *restrict result, int64_t row,
                                   int64_t column, int height, int width) {
    float mirror[TALL][WIDE];
    for (int j = 0; j < width; j++)
        for (int i = 0; i < height; i++) mirror[i][j] = a[(column + j) * n + row + i];
    for (int i = 0; i < height; i++)
        for (int j = 0; j < width; j++) {
            int64_t at = (row + i) * n + column + j;
            result[at] = 0.5f * fmaxf(a[at], mirror[i][j]);
        }
}

void symmetrise(int64_t n, const float *restrict a, float *restrict result) {
    for (int64_t row = 0; row < n; row += TALL)
        for (int64_t column = 0; column < n; column += WIDE) {
            int height = n - row < TALL ? n - row : TALL, width = n - column < WIDE ? n - column : WIDE;
            if (height == TALL && width == WIDE)  // constant sizes let the compiler unroll it
                symmetrise_tile(n, a, result, row, column, TALL, WIDE);
            else
                symmetrise_tile(n, a, result, row, column, height, width);
        }
}
