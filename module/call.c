// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Asks for VMPL0 in the GHCB's page. Linux's handler of NMIs keeps a request that waits there, but
// overwrites one in the MSR.

#include <linux/module.h>
// It needs that one.
#include <asm/svm.h>

#include "call.h"

static struct ghcb *(*get_ghcb)(struct ghcb **backup);
static void (*put_ghcb)(struct ghcb **backup);

void __init prepare_calls(void) {
    get_ghcb = find("__sev_get_ghcb");
    put_ghcb = find("__sev_put_ghcb");
}

u32 call_monitor(u32 number, struct words *words) {
    u64 rax = (u64)PROTOCOL << 32 | number;
    struct ghcb *ghcb, *backup;

    guard(irqsave)();
    ghcb = get_ghcb(&backup);
    do {
        memset(ghcb->save.valid_bitmap, 0, sizeof(ghcb->save.valid_bitmap));
        ghcb->protocol_version = GHCB_PROTOCOL_MAX;
        ghcb->ghcb_usage = GHCB_DEFAULT_USAGE;
        ghcb_set_sw_exit_code(ghcb, SVM_VMGEXIT_SNP_RUN_VMPL);
        ghcb_set_sw_exit_info_1(ghcb, 0);
        ghcb_set_sw_exit_info_2(ghcb, 0);
    } while (!try_call(__pa(ghcb), &rax, words));
    put_ghcb(&backup);
    return rax;
}
