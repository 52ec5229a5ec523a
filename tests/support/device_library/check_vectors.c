/* Plays the test vectors on stdin to the library, and exits 1 at the first frame that differs. */
#include "harness.h"

int main(void)
{
    static char line[3 * MAX_BYTES];
    static uint8_t expected[MAX_BYTES];
    paceloop_open_serial(&device, &controller, &port);
    while (fgets(line, sizeof line, stdin)) {
        if (line[0] == '>') {
            input_size += parse_hex(line + 1, input + input_size);
        } else if (line[0] == '<') {
            size_t size = parse_hex(line + 1, expected);
            do
                paceloop_poll(&device.session, 0);
            while (input_index < input_size);
            if (size != output_size || memcmp(expected, output, size) != 0) {
                fprintf(stderr, "expected %s", line);
                return EXIT_FAILURE;
            }
            input_size = input_index = output_size = 0;
        }
    }
    printf("%lu\n", step_count);
    return EXIT_SUCCESS;
}
