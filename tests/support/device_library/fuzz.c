/* `fuzz serial|messagepack COUNT` mutates the hex payloads on stdin, and feeds COUNT of them to
 * a session. Serial payloads get a valid frame, so that they reach the parser, and some frames are
 * then damaged. Prints the number of steps, which shows that readings were accepted. */
#include "harness.h"
#include "messagepack.h"

#define MAX_SEEDS 64

static uint8_t seeds[MAX_SEEDS][MAX_BYTES];
static size_t seed_sizes[MAX_SEEDS], seed_count;

static size_t draw(size_t limit)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(state >> 33) % limit;
}

static size_t mutate_bytes(uint8_t *bytes, size_t size)
{
    static const uint8_t boundaries[] = {0,    1,    0x7F, 0x80, 0xFF, 0xC1,
                                         0xCB, 0xCF, 0xD3, 0xDB, 0xDD, 0xDF};
    for (size_t count = draw(4); count > 0 && size > 0; count--) {
        size_t index = draw(size), length = draw(4) ? 1 + draw(9) : draw(600), kind = draw(8);
        if (kind < 2) {
            bytes[index] ^= (uint8_t)(1 << draw(8));
        } else if (kind < 5) {
            bytes[index] = kind < 4 ? boundaries[draw(sizeof boundaries)] : (uint8_t)draw(256);
        } else if (kind == 5) {
            size = index;
        } else if (size + length < MAX_BYTES) {
            memmove(bytes + index + length, bytes + index, size - index);
            memset(bytes + index, kind == 6 ? 0xFF : (int)draw(256), length);
            size += length;
        }
    }
    return size;
}

static void build_frame(const uint8_t *payload, size_t size)
{
    uint32_t crc = 0xFFFFFFFF;
    size_t code_index = 1;
    input_size = 2;
    for (size_t i = 0; i < size + 4; i++) {
        uint8_t byte = i < size ? payload[i] : (uint8_t)(~crc >> 8 * (i - size));
        for (int bit = 0; i < size && bit < 8; bit++)
            crc = crc >> 1 ^ ((crc ^ (uint32_t)byte >> bit) & 1 ? 0xEDB88320 : 0);
        if (byte != 0)
            input[input_size++] = byte;
        if (byte == 0 || input_size - code_index == 0xFF) {
            input[code_index] = (uint8_t)(input_size - code_index);
            code_index = input_size++;
        }
    }
    input[code_index] = (uint8_t)(input_size - code_index);
    input[0] = input[input_size++] = 0;
}

/* The copy has the exact size, so that the sanitizer sees a read past its end. */
static PaceloopMessage receive_messagepack(PaceloopSession *session, uint32_t timeout_ms)
{
    (void)timeout_ms;
    if (input_index == input_size)
        return PACELOOP_NO_MESSAGE;
    uint8_t *copy = memcpy(malloc(input_size), input, input_size);
    PaceloopMessage type = decode_messagepack(session, copy, input_index = input_size);
    free(copy);
    return type;
}

static bool send_messagepack(PaceloopSession *session, PaceloopMessage type)
{
    const uint8_t *data;
    return encode_messagepack(session, type, &data) > 0;
}

int main(int argc, char **argv)
{
    static const PaceloopLink messagepack = {receive_messagepack, send_messagepack, false};
    static char line[3 * MAX_BYTES];
    static uint8_t payload[MAX_BYTES];
    REQUIRE(argc == 3);
    bool is_serial = strcmp(argv[1], "serial") == 0;
    for (; seed_count < MAX_SEEDS && fgets(line, sizeof line, stdin); seed_count++)
        seed_sizes[seed_count] = parse_hex(line, seeds[seed_count]);
    paceloop_open_serial(&device, &controller, &port);
    if (!is_serial)
        device.session.link = &messagepack;
    for (long count = atol(argv[2]); count > 0; count--) {
        size_t seed = draw(seed_count);
        size_t size =
            mutate_bytes(memcpy(payload, seeds[seed], seed_sizes[seed]), seed_sizes[seed]);
        if (is_serial)
            build_frame(payload, size);
        else
            memcpy(input, payload, input_size = size);
        if (is_serial && draw(8) == 0)
            input_size = mutate_bytes(input, input_size);
        now_us += (uint32_t)draw(200000);
        for (input_index = output_size = 0; input_index < input_size;)
            if (!paceloop_poll(&device.session, 0) && device.session.error)
                REQUIRE(strlen(device.session.error) < MAX_BYTES);
    }
    printf("%lu\n", step_count);
    return EXIT_SUCCESS;
}
