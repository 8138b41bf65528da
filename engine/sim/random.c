/* The one source of randomness in a simulation. */
#include "sim/sim.h"

/* SplitMix64. */
double coord_sim_random(coord_sim *sim) {
  uint64_t bits = sim->random += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

int64_t sim_jitter(coord_sim *sim, int64_t span) {
  return span + (int64_t)(coord_sim_random(sim) * (double)span / 4);
}
