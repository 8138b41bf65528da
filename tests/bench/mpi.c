/* Open MPI's side of the benchmarks. */
#include "measure.h"
#include "summands.h"

#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static int rank, ranks;
static char *memory;

static void barrier_round(long number) {
  MPI_Barrier(MPI_COMM_WORLD);
}

static void barriers(void) {
  measure(barrier_round, rank == 0);
}

static void meet(void) {
  MPI_Barrier(MPI_COMM_WORLD);
}

static void late(void) {
  meet_late(meet, rank == 0);
}

static void send_to(int peer) {
  MPI_Send(memory, (int)bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

static void receive_from(int peer, long number) {
  MPI_Recv(memory, (int)bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  pages_check(memory, bytes, number);
}

static void one_way(long number) {
  if (rank == 0) {
    pages_mark(memory, bytes, number);
    send_to(1);
  } else {
    receive_from(0, number);
  }
}

static void echo_round(long number) {
  one_way(number);
  if (rank == 0)
    receive_from(1, number);
  else
    send_to(0);
}

static void echoes(void) {
  memory = pages_new(bytes);
  measure(echo_round, rank == 0);
}

static void bulk_round(long number) {
  one_way(number);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void bulk(void) {
  memory = pages_new(bytes);
  measure(bulk_round, rank == 0);
}

static void allreduce_round(long number) {
  summands_mark((float *)(void *)memory, rank, number);
  MPI_Allreduce(MPI_IN_PLACE, memory, (int)(bytes / sizeof(float)), MPI_FLOAT, MPI_SUM,
                MPI_COMM_WORLD);
  summands_check((float *)(void *)memory, ranks, number);
}

static void allreduce(void) {
  memory = summands_new();
  measure(allreduce_round, rank == 0);
}

static void idle(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  puts("idle");
  fflush(stdout);
  sleep((unsigned)rounds);
}

/* The waiters get no error: mpirun ends them. */
static void death(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) {
    report_seconds(seconds());
    fflush(stdout);
    raise(SIGKILL);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  static const struct work works[] = {
      {"barrier", barriers}, {"echo", echoes},         {"bulk", bulk},
      {"launch", meet},      {"late", late},           {"idle", idle},
      {"death", death},      {"allreduce", allreduce}, {NULL, NULL}};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  run_work(argc, argv, works);
  MPI_Finalize();
  return 0;
}
