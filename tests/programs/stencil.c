/* stencil NAME ONSET: an OpenMP loop over rows for 6 s, which from ONSET on is as named. Run it with
 * OMP_WAIT_POLICY=passive, or its waits spin. */
#include "common.h"

#include <fcntl.h>

int main(int count, char **arguments) {
    if (count != 3) return 2;
    const double began = now(), onset = atof(arguments[2]);
    printf("onset %f\n", seconds_on(CLOCK_REALTIME) + onset), fflush(stdout);
    for (double saved = 0; now() - began < 6;) {
        const char *trouble = now() - began < onset ? "" : arguments[1];
#pragma omp parallel for schedule(static)
        for (int row = 0; row < 24; row++) {
            if (strcmp(trouble, "critical")) {
                burn(!strcmp(trouble, "uneven") && row < 3 ? 0.04 : 0.001);
            } else {
#pragma omp critical
                burn(0.001);
            }
        }
        if (!strcmp(trouble, "checkpoints") && now() - saved > 0.7) {
            const int file = open("checkpoint", O_WRONLY | O_CREAT | O_DSYNC, 0600);
            for (const double until = now() + 0.5; now() < until && write(file, arguments[1], 8) > 0;) {}
            close(file), saved = now();
        }
    }
}
