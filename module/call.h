// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A call to VMPL0 by the SVSM's convention. Linux does not export its own.

#include <asm/msr.h>
#include <asm/sev.h>

struct words {
    u64 rcx, rdx, r8;
};

static DEFINE_PER_CPU(struct svsm_ca *, calling_area);

// Gives the status.
static u32 call_monitor(u32 protocol, u32 number, struct words *words) {
    u64 rax = (u64)protocol << 32 | number;
    struct svsm_ca *area;
    unsigned long flags;

    local_irq_save(flags);
    if (!this_cpu_read(calling_area))
        this_cpu_write(calling_area, __va(__rdmsr(MSR_SVSM_CAA)));
    area = this_cpu_read(calling_area);
    // The host may come back without having run VMPL0.
    do {
        WRITE_ONCE(area->call_pending, 1);
        native_wrmsrl(MSR_AMD64_SEV_ES_GHCB, GHCB_MSR_VMPL_REQ_LEVEL(0));
        asm volatile("mov %[r8], %%r8; rep; vmmcall; mov %%r8, %[r8]"
                     : "+a"(rax), "+c"(words->rcx), "+d"(words->rdx), [r8] "+r"(words->r8)
                     :
                     : "r8", "r9", "memory");
    } while (xchg(&area->call_pending, 0));
    local_irq_restore(flags);
    return rax;
}
