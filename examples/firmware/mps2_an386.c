/* Start-up, UART and clock for Arm's MPS2 with the AN386 image: a Cortex-M4F at 25 MHz.
 * Interrupts stay masked, and only end a WFI. So a tick runs the same instructions every time. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)
#define TIMER_RELOAD REGISTER(0x40000008)
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_INTERRUPT_CLEAR REGISTER(0x4000400C)
#define UART_DIVIDER REGISTER(0x40004010)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define NVIC_ENABLE REGISTER(0xE000E100)
#define NVIC_CLEAR_PENDING REGISTER(0xE000E280)
#define SCB_ICSR REGISTER(0xE000ED04)
#define SCB_CFSR REGISTER(0xE000ED28)
#define SCB_CPACR REGISTER(0xE000ED88)
#define MPU_CONTROL REGISTER(0xE000ED94)
#define MPU_REGION_BASE REGISTER(0xE000ED9C)
#define MPU_REGION_ATTRIBUTES REGISTER(0xE000EDA0)

#define CLOCK_HZ 25000000u
#define RAM_START 0x20000000u
#define GUARD_BITS 20 /* 1 MiB below the stack may not be accessed */
#define BAUD 115200u
#define WAKE_HZ 10u

enum { UART_TX_FULL = 1, UART_RX_FULL = 2 };                       /* UART_STATE */
enum { UART_TX_ENABLE = 1, UART_RX_ENABLE = 2, UART_RX_IRQ = 8 };  /* UART_CONTROL */
enum { UART_RX_CLEAR = 2, UART_RX_LINE = 1 << 0, SYSTICK_CLEAR = 1 << 25 };
enum { TIMER_ENABLE = 1, SYSTICK_ENABLE_WITH_IRQ = 7, FPU_ENABLE = 0xF << 20 };
enum { MPU_ENABLE_WITH_DEFAULT_MAP = 5, MPU_REGION_ENABLE = 1, MPU_SELECT_REGION_0 = 0x10 };
enum { STACKED_PC = 6 }; /* its index in an exception frame */

extern uint32_t stack_top[], data_image[], data_start[], data_end[], bss_start[], bss_end[];
int main(void);

static uint32_t restart_us;

static uint32_t get_time_us(void)
{
    return restart_us + (UINT32_MAX - TIMER_VALUE) / (CLOCK_HZ / 1000000);
}

/* Drops the fraction of a microsecond, so that later durations round alike however long the
 * processor was idle. */
static void restart_timer(void)
{
    restart_us = get_time_us();
    TIMER_VALUE = UINT32_MAX;
}

/* Sleeps until a byte or the next SysTick, so it may return before the timeout. */
static int read_byte(uint32_t timeout_ms)
{
    if (timeout_ms >= 1000 / WAKE_HZ) {
        UART_INTERRUPT_CLEAR = UART_RX_CLEAR;
        NVIC_CLEAR_PENDING = UART_RX_LINE;
        SCB_ICSR = SYSTICK_CLEAR;
        if (!(UART_STATE & UART_RX_FULL))
            __asm__ volatile("wfi");
    }
    int byte = UART_STATE & UART_RX_FULL ? (int)(UART_DATA & 0xFF) : PACELOOP_NO_BYTE;
    if (byte <= 0) /* the library measures from a delimiter, and from the end of its input */
        restart_timer();
    return byte;
}

static void write_byte(uint8_t byte)
{
    while (UART_STATE & UART_TX_FULL) {
    }
    UART_DATA = byte;
}

const PaceloopPort board_port = {read_byte, write_byte, get_time_us};

void handle_reset(void)
{
    __asm__ volatile("cpsid i");
    SCB_CPACR |= FPU_ENABLE;
    MPU_REGION_BASE = (RAM_START - (1u << GUARD_BITS)) | MPU_SELECT_REGION_0;
    MPU_REGION_ATTRIBUTES = (GUARD_BITS - 1) << 1 | MPU_REGION_ENABLE;
    MPU_CONTROL = MPU_ENABLE_WITH_DEFAULT_MAP;
    __asm__ volatile("dsb; isb");
    for (uint32_t *word = data_start, *source = data_image; word < data_end;)
        *word++ = *source++;
    for (uint32_t *word = bss_start; word < bss_end;)
        *word++ = 0;
    TIMER_RELOAD = TIMER_VALUE = UINT32_MAX;
    TIMER_CONTROL = TIMER_ENABLE;
    UART_DIVIDER = CLOCK_HZ / BAUD;
    UART_CONTROL = UART_TX_ENABLE | UART_RX_ENABLE | UART_RX_IRQ;
    NVIC_ENABLE = UART_RX_LINE;
    SYSTICK_RELOAD = CLOCK_HZ / WAKE_HZ - 1;
    SYSTICK_CONTROL = SYSTICK_ENABLE_WITH_IRQ;
    main();
}

/* Fills the 8 characters before `end`. */
static void format_hex(char *end, uint32_t value)
{
    for (int digit = 0; digit < 8; digit++, value >>= 4)
        *--end = "0123456789abcdef"[value & 0xF];
}

__attribute__((used)) static void describe_fault(const uint32_t *frame)
{
    static char reason[] = "firmware fault at pc 0x00000000, CFSR 0x00000000";
    if ((uintptr_t)frame < RAM_START) {
        report_fault("firmware fault: stack overflow; raise STACK_BYTES");
    } else {
        format_hex(reason + sizeof "firmware fault at pc 0x00000000" - 1, frame[STACKED_PC]);
        format_hex(reason + sizeof reason - 1, SCB_CFSR);
        report_fault(reason);
    }
    for (;;)
        __asm__ volatile("wfi");
}

/* Starts on an empty stack, because the fault may be an overflow. */
__attribute__((naked)) static void handle_fault(void)
{
    __asm__ volatile("mov r0, sp; ldr r1, =stack_top; mov sp, r1; b describe_fault");
}

/* With interrupts masked, every fault escalates to HardFault. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, handle_reset, handle_fault, handle_fault};
