// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A call to VMPL0 by the SVSM's convention. Linux does not export its own.

#include <asm/msr.h>

#include "parts.h"

static DEFINE_PER_CPU(struct svsm_ca *, calling_area);

// With interrupts off. `request` must ask the host for VMPL0, and `rax` turns from the call into
// its status. False if the host has come back without having run VMPL0.
static bool try_call(u64 request, u64 *rax, struct words *words) {
    struct svsm_ca *area;

    if (!this_cpu_read(calling_area))
        this_cpu_write(calling_area, __va(__rdmsr(MSR_SVSM_CAA)));
    area = this_cpu_read(calling_area);
    WRITE_ONCE(area->call_pending, 1);
    native_wrmsrl(MSR_AMD64_SEV_ES_GHCB, request);
    asm volatile("mov %[r8], %%r8; rep; vmmcall; mov %%r8, %[r8]"
                 : "+a"(*rax), "+c"(words->rcx), "+d"(words->rdx), [r8] "+r"(words->r8)
                 :
                 : "r8", "r9", "memory");
    return !xchg(&area->call_pending, 0);
}
