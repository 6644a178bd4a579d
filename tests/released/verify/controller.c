#include "controller.h"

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
#define casadi_f1 CASADI_PREFIX(f1)
#define casadi_s0 CASADI_PREFIX(s0)
#define casadi_sq CASADI_PREFIX(sq)

casadi_real casadi_sq(casadi_real x) { return x*x;}

/* Configuration this file was compiled with */
void controller_generated_casadi_version(int* major, int* minor, int* patch) {
  *major = 3;
  *minor = 8;
  *patch = 2;
}
int controller_generated_casadi_int_size(void) { return (int) sizeof(casadi_int); }
int controller_generated_casadi_real_size(void) { return (int) sizeof(casadi_real); }

static const casadi_int casadi_s0[3] = {1, 1, 1};

/* controller_law:(x)->(u) */
static int casadi_f0(const casadi_real** arg, casadi_real** res, casadi_int* iw, casadi_real* w, int mem) {
  casadi_real a0, a1;
  a0=-2.4142135623700001e+00;
  a1=arg[0]? arg[0][0] : 0;
  a0=(a0*a1);
  if (res[0]!=0) res[0][0]=a0;
  return 0;
}

int controller_law(const casadi_real** arg, casadi_real** res, casadi_int* iw, casadi_real* w, int mem){
  return casadi_f0(arg, res, iw, w, mem);
}

int controller_law_checkout(void) {
  return 0;
}

void controller_law_release(int mem) {
}

void controller_law_incref(void) {
}

void controller_law_decref(void) {
}

casadi_int controller_law_n_in(void) { return 1;}

casadi_int controller_law_n_out(void) { return 1;}

casadi_real controller_law_default_in(casadi_int i) {
  switch (i) {
    default: return 0;
  }
}

const char* controller_law_name_in(casadi_int i) {
  switch (i) {
    case 0: return "x";
    default: return 0;
  }
}

const char* controller_law_name_out(casadi_int i) {
  switch (i) {
    case 0: return "u";
    default: return 0;
  }
}

const casadi_int* controller_law_sparsity_in(casadi_int i) {
  switch (i) {
    case 0: return casadi_s0;
    default: return 0;
  }
}

const casadi_int* controller_law_sparsity_out(casadi_int i) {
  switch (i) {
    case 0: return casadi_s0;
    default: return 0;
  }
}

int controller_law_work(casadi_int *sz_arg, casadi_int* sz_res, casadi_int *sz_iw, casadi_int *sz_w) {
  if (sz_arg) *sz_arg = 1;
  if (sz_res) *sz_res = 1;
  if (sz_iw) *sz_iw = 0;
  if (sz_w) *sz_w = 0;
  return 0;
}

int controller_law_work_bytes(casadi_int *sz_arg, casadi_int* sz_res, casadi_int *sz_iw, casadi_int *sz_w) {
  if (sz_arg) *sz_arg = 1*sizeof(const casadi_real*);
  if (sz_res) *sz_res = 1*sizeof(casadi_real*);
  if (sz_iw) *sz_iw = 0*sizeof(casadi_int);
  if (sz_w) *sz_w = 0*sizeof(casadi_real);
  return 0;
}

/* controller_membership:(x)->(inside) */
static int casadi_f1(const casadi_real** arg, casadi_real** res, casadi_int* iw, casadi_real* w, int mem) {
  casadi_real a0, a1, a2, a3, a4;
  a0=5.;
  a1=-1.;
  a2=arg[0]? arg[0][0] : 0;
  a1=(a1<=a2);
  a3=1.;
  a4=(a2<=a3);
  a1=(a1+a4);
  a1=(a1+a3);
  a1=(a1+a3);
  a3=2.4142135623700001e+00;
  a2=casadi_sq(a2);
  a3=(a3*a2);
  a2=2.4142135551053574e+00;
  a3=(a3<=a2);
  a1=(a1+a3);
  a0=(a0==a1);
  if (res[0]!=0) res[0][0]=a0;
  return 0;
}

int controller_membership(const casadi_real** arg, casadi_real** res, casadi_int* iw, casadi_real* w, int mem){
  return casadi_f1(arg, res, iw, w, mem);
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
    case 0: return "x";
    default: return 0;
  }
}

const char* controller_membership_name_out(casadi_int i) {
  switch (i) {
    case 0: return "inside";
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
    case 0: return casadi_s0;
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



void controller_input(const double x[CONTROLLER_STATES], double u[CONTROLLER_INPUTS]) {
  const double *arguments[1] = {x};
  double *results[1] = {u};
  double work[3];
  casadi_int indices[1];
  controller_law(arguments, results, indices, work, 0);
}

int controller_in_region(const double x[CONTROLLER_STATES]) {
  double inside;
  const double *arguments[1] = {x};
  double *results[1] = {&inside};
  double work[6];
  casadi_int indices[1];
  controller_membership(arguments, results, indices, work, 0);
  return inside != 0.0;
}
