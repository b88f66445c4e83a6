// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Linux's side of pageblind's monitor. It must be the first module, and cannot be unloaded.

#include <linux/module.h>
// It needs that one.
#include <asm/sev.h>

#include "parts.h"

static int __init load(void) {
    int error = snp_vmpl ? offer_enclaves() : -ENODEV;

    if (error)
        return error;
    record_audits();
    seal();
    return 0;
}

module_init(load);
MODULE_DESCRIPTION("Enclaves, a protected log and code integrity, by pageblind's monitor");
MODULE_LICENSE("Dual MIT/GPL");
