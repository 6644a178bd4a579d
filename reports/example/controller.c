#include "controller.h"

#include <float.h>
#include <math.h>
#include <stddef.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without fast-math: it needs IEEE arithmetic."
#endif
#if DBL_MANT_DIG < 53
#error "double is too short on this target. Export with Hardware(precision='float')."
#endif
typedef char controller_constants_must_be_doubles[sizeof(1.0) == sizeof(double) ? 1 : -1];

static int controller_finite(controller_real a) { return fabs(a) <= DBL_MAX; }
static controller_real controller_max(controller_real a, controller_real b) { return b <= a ? a : a <= b ? b : a + b; }
static controller_real controller_square(controller_real a) { return a * a; }

static const controller_real controller_resting_input[] = {0.0};
static const controller_real controller_sensor_low[] = {-1.0, -4.0};
static const controller_real controller_sensor_high[] = {1.0, 4.0};

static int controller_check(const controller_real *y) {
  int i, status = CONTROLLER_OK;
  for (i = 0; i < CONTROLLER_SENSORS; i++) {
    if (!controller_finite(y[i])) return CONTROLLER_NOT_FINITE;
    if (y[i] < controller_sensor_low[i] || y[i] > controller_sensor_high[i])
      status = CONTROLLER_OUTSIDE_DOMAIN;
  }
  return status;
}

static void controller_restart(controller_state *state, const controller_real *y) {
  state->running = 1;
  (void)y;
}

static int controller_equations(const controller_state *state, const controller_real *y, const controller_real *wanted, controller_real *next) {
  int i;
  const controller_real part_0 = controller_max(0.0, ((6.648 * controller_square((y[0] - 0.001705))) - 10.0));
  const controller_real part_1 = controller_max(0.0, ((9.428 * controller_square(((0.25 * y[1]) - 0.005248))) - 10.0));
  const controller_real part_2 = controller_max(0.0, (((-part_0) - part_1) + 1.0));
  const controller_real part_3 = (((-part_2) + 1.0) * (((-2.4403789685370754) * y[1]) - (9.910899020156137 * y[0])));
  const controller_real part_4 = controller_square(y[0]);
  const controller_real part_5 = controller_square(part_4);
  const controller_real part_6 = ((((-9.91089901811) * y[0]) - (0.0796649312128 * (part_5 * y[0]))) - (2.44037896832 * y[1]));
  const controller_real part_7 = controller_square(y[1]);
  const controller_real part_8 = controller_square(part_7);
  const controller_real part_9 = (part_7 * y[1]);
  const controller_real part_10 = ((part_6 + (2.38506980218e-06 * (part_8 * y[1]))) + (0.00133621382499 * part_9));
  const controller_real part_11 = (part_4 * y[0]);
  const controller_real part_12 = ((part_10 + (1.61632569711 * part_11)) - (0.00142970600124 * (y[1] * part_5)));
  const controller_real part_13 = ((part_12 + (0.000102121785215 * (y[0] * part_8))) + (0.0393593413936 * (y[0] * part_7)));
  const controller_real part_14 = ((part_13 + (0.00125483976662 * (part_9 * part_4))) + (0.414101771926 * (y[1] * part_4)));
  const controller_real part_15 = (part_3 + ((part_14 + (0.00602742865083 * (part_7 * part_11))) * part_2));
  next[0] = part_15;
  (void)state, (void)y, (void)wanted;
  for (i = 0; i < 1; i++) if (!controller_finite(next[i])) return 0;
  return 1;
}

void controller_start(controller_state *state, const controller_real y[CONTROLLER_SENSORS]) {
  controller_restart(state, y);
  state->running = controller_check(y) == CONTROLLER_OK;
}

int controller_step(controller_state *state, const controller_real y[CONTROLLER_SENSORS], const controller_real *setpoint, controller_real u[CONTROLLER_INPUTS]) {
  controller_real next[CONTROLLER_INPUTS + 0] = {0};
  int i, status = controller_check(y), valid = status == CONTROLLER_OK;
  const controller_real *wanted = setpoint;
  if (valid && !state->running) controller_restart(state, y);
  state->running = valid && controller_equations(state, y, wanted, next);
  if (valid && !state->running) status = CONTROLLER_NO_RESULT;
  for (i = 0; i < CONTROLLER_INPUTS; i++) u[i] = state->running ? next[i] : controller_resting_input[i];
  return status;
}

#undef casadi_real
#define casadi_real double
#undef casadi_int
#define casadi_int long
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

/* How to prefix internal symbols */
#ifdef CASADI_CODEGEN_PREFIX
  #define CASADI_NAMESPACE_CONCAT(NS, ID) _CASADI_NAMESPACE_CONCAT(NS, ID)
  #define _CASADI_NAMESPACE_CONCAT(NS, ID) NS ## ID
  #define CASADI_PREFIX(ID) CASADI_NAMESPACE_CONCAT(CODEGEN_PREFIX, ID)
#else
  #define CASADI_PREFIX(ID) controller_generated_ ## ID
#endif

#include <math.h>

#ifndef casadi_real
#define casadi_real double
#endif

#ifndef casadi_int
#define casadi_int long long int
#endif

/* Add prefix to internal symbols */
#define casadi_f0 CASADI_PREFIX(f0)
#define casadi_fabs CASADI_PREFIX(fabs)
#define casadi_s0 CASADI_PREFIX(s0)
#define casadi_s1 CASADI_PREFIX(s1)
#define casadi_sq CASADI_PREFIX(sq)

casadi_real casadi_sq(casadi_real x) { return x*x;}

casadi_real casadi_fabs(casadi_real x) {
/* Pre-c99 compatibility */
#if __STDC_VERSION__ < 199901L
  return x>0 ? x : -x;
#else
  return fabs(x);
#endif
}

/* Configuration this file was compiled with */
void controller_generated_casadi_version(int* major, int* minor, int* patch) {
  *major = 3;
  *minor = 8;
  *patch = 2;
}
int controller_generated_casadi_int_size(void) { return (int) sizeof(casadi_int); }
int controller_generated_casadi_real_size(void) { return (int) sizeof(casadi_real); }

static const casadi_int casadi_s0[3] = {2, 1, 1};
static const casadi_int casadi_s1[3] = {1, 1, 1};

/* controller_membership:(i0[2])->(o0) */
static int casadi_f0(const casadi_real** arg, casadi_real** res, casadi_int* iw, casadi_real* w, int mem) {
  casadi_real a00, a01, a02, a03, a04, a05, a06, a07, a08, a09, a10, a11;
  a00=7.;
  a01=-1.;
  a02=arg[0]? arg[0][0] : 0;
  a01=(a01<=a02);
  a03=-4.;
  a04=arg[0]? arg[0][1] : 0;
  a03=(a03<=a04);
  a01=(a01+a03);
  a03=1.;
  a03=(a02<=a03);
  a01=(a01+a03);
  a03=4.;
  a05=(a04<=a03);
  a01=(a01+a05);
  a05=8.4376949871511897e-15;
  a06=1.0115909999999999e+00;
  a07=casadi_sq(a02);
  a07=(a06*a07);
  a08=1.0115869000000000e+00;
  a04=(a04/a03);
  a03=casadi_sq(a04);
  a03=(a08*a03);
  a09=2.1652900000000000e-01;
  a10=casadi_fabs(a02);
  a11=casadi_fabs(a04);
  a10=(a10*a11);
  a10=(a09*a10);
  a03=(a03+a10);
  a07=(a07+a03);
  a05=(a05*a07);
  a07=9.9999999976479836e-01;
  a03=(a05<=a07);
  a01=(a01+a03);
  a03=(a05<=a07);
  a01=(a01+a03);
  a03=casadi_sq(a02);
  a06=(a06*a03);
  a03=casadi_sq(a04);
  a08=(a08*a03);
  a02=(a02*a04);
  a09=(a09*a02);
  a08=(a08+a09);
  a06=(a06+a08);
  a06=(a06+a05);
  a06=(a06<=a07);
  a01=(a01+a06);
  a00=(a00==a01);
  if (res[0]!=0) res[0][0]=a00;
  return 0;
}

int controller_membership(const casadi_real** arg, casadi_real** res, casadi_int* iw, casadi_real* w, int mem){
  return casadi_f0(arg, res, iw, w, mem);
}

int controller_membership_checkout(void) {
  return 0;
}

void controller_membership_release(int mem) {
}

void controller_membership_incref(void) {
}

void controller_membership_decref(void) {
}

casadi_int controller_membership_n_in(void) { return 1;}

casadi_int controller_membership_n_out(void) { return 1;}

casadi_real controller_membership_default_in(casadi_int i) {
  switch (i) {
    default: return 0;
  }
}

const char* controller_membership_name_in(casadi_int i) {
  switch (i) {
    case 0: return "i0";
    default: return 0;
  }
}

const char* controller_membership_name_out(casadi_int i) {
  switch (i) {
    case 0: return "o0";
    default: return 0;
  }
}

const casadi_int* controller_membership_sparsity_in(casadi_int i) {
  switch (i) {
    case 0: return casadi_s0;
    default: return 0;
  }
}

const casadi_int* controller_membership_sparsity_out(casadi_int i) {
  switch (i) {
    case 0: return casadi_s1;
    default: return 0;
  }
}

int controller_membership_work(casadi_int *sz_arg, casadi_int* sz_res, casadi_int *sz_iw, casadi_int *sz_w) {
  if (sz_arg) *sz_arg = 1;
  if (sz_res) *sz_res = 1;
  if (sz_iw) *sz_iw = 0;
  if (sz_w) *sz_w = 0;
  return 0;
}

int controller_membership_work_bytes(casadi_int *sz_arg, casadi_int* sz_res, casadi_int *sz_iw, casadi_int *sz_w) {
  if (sz_arg) *sz_arg = 1*sizeof(const casadi_real*);
  if (sz_res) *sz_res = 1*sizeof(casadi_real*);
  if (sz_iw) *sz_iw = 0*sizeof(casadi_int);
  if (sz_w) *sz_w = 0*sizeof(casadi_real);
  return 0;
}



void controller_input(const controller_real x[CONTROLLER_STATES], controller_real u[CONTROLLER_INPUTS]) {
  const controller_real y[] = {x[0], x[1]};
  controller_real next[CONTROLLER_INPUTS];
  int i, valid = controller_check(y) != CONTROLLER_NOT_FINITE && controller_equations(NULL, y, NULL, next);
  for (i = 0; i < CONTROLLER_INPUTS; i++) u[i] = valid ? next[i] : controller_resting_input[i];
}

int controller_in_region(const controller_real x[CONTROLLER_STATES]) {
  double inside, work[13];
  const double *arguments[1] = {x};
  double *results[1] = {&inside};
  casadi_int indices[1];
  controller_membership(arguments, results, indices, work, 0);
  return inside != 0.0;
}
