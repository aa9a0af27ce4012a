/* A cart on a rail that must come to rest at position 0.
 *
 *     plant WEIGHTS.bin SEED > episodes.csv
 *
 * It is compiled once, and loads each new policy from its weights file.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "slowloop.h"

enum { EPISODES = 12, STEPS = 40 };
static const double MASS_KG = 2, FRICTION = 1.5, STEP_SECONDS = 0.1;

static void move(double cart[2], double force)
{
    cart[1] += STEP_SECONDS * (force - FRICTION * cart[1]) / MASS_KG;
    cart[0] += STEP_SECONDS * cart[1];
}

static int load(slowloop_policy *policy, const char *path)
{
    static unsigned char bytes[SLOWLOOP_FILE_SIZE];
    FILE *file = fopen(path, "rb");
    if (!file) return 0;
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    return slowloop_load(policy, bytes, size) == SLOWLOOP_OK && slowloop_self_test(policy) == SLOWLOOP_OK;
}

int main(int argc, char **argv)
{
    static slowloop_policy policy;
    char line[SLOWLOOP_CSV_SIZE];
    double distance = 0;
    if (argc != 3 || !load(&policy, argv[1])) {
        fputs("Usage: plant WEIGHTS.bin SEED, with the weights of a policy that this program was built for.\n", stderr);
        return 2;
    }
    fputs(slowloop_csv_header, stdout);
    for (int number = 0; number < EPISODES; number++) {
        double cart[2] = {-1 + 2.0 * number / (EPISODES - 1), 0};
        slowloop_episode episode;
        slowloop_step step;
        slowloop_begin(&episode, number, strtoull(argv[2], NULL, 10));
        for (int left = STEPS - 1; left >= 0; left--) {
            if (slowloop_act(&policy, &episode, cart, NULL, 1, &step) != SLOWLOOP_OK) return 1;
            move(cart, step.applied_action[0]);
            distance += fabs(cart[0]);
            slowloop_csv_row(line, sizeof line, &step, -fabs(cart[0]), left ? SLOWLOOP_CONTINUES : SLOWLOOP_TRUNCATED);
            fputs(line, stdout);
        }
        slowloop_csv_closing_row(line, sizeof line, &episode, cart, SLOWLOOP_TRUNCATED);
        fputs(line, stdout);
    }
    fprintf(stderr, "policy %lu: mean distance %.2f m\n", (unsigned long)policy.version, distance / (EPISODES * STEPS));
    return 0;
}
