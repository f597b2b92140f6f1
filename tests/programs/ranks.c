// An MPI program: ranks SECONDS SLOW_RANK HOW [FROM]. From FROM seconds on, the slow rank has three times
// the work ("work") or sleeps in each step ("sleep"). Rank 0 prints how many ranks took part.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile double sink;

__attribute__((noinline)) static void relax(long rounds) {
    double x = sink;
    for (long round = 0; round < rounds; round++) x = x * 0.999999 + 1e-6;
    sink = x;
}

int main(int count, char **words) {
    int rank, size, one = 1, all = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (count < 4) return 2;
    const double began = MPI_Wtime();
    for (int goes_on = 1; goes_on;) {
        const int is_slow = rank == atoi(words[2]) && MPI_Wtime() - began >= (count > 4 ? atof(words[4]) : 0);
        // Where ranks outnumber the CPUs, the others' work hides that much more of the slow one's.
        const long crowding = (size + sysconf(_SC_NPROCESSORS_ONLN) - 1) / sysconf(_SC_NPROCESSORS_ONLN);
        relax(is_slow && !strcmp(words[3], "work") ? 12000000 : 4000000 / crowding);
        if (is_slow && !strcmp(words[3], "sleep")) usleep(40000);
        int is_early = MPI_Wtime() - began < atof(words[1]);
        MPI_Allreduce(&is_early, &goes_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
    MPI_Reduce(&one, &all, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks\n", all);
    return MPI_Finalize();
}
