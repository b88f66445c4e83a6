// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Linux's side of pageblind's monitor. It must be the first module, and cannot be unloaded.

#include "parts.h"

static int __init load(void) {
    int error;

    if (!snp_vmpl)
        return -ENODEV;
    prepare_calls();
    error = offer_enclaves();
    if (error)
        return error;
    record_audits();
    seal();
    return 0;
}

module_init(load);
MODULE_DESCRIPTION("Enclaves, a protected log and code integrity, by pageblind's monitor");
MODULE_LICENSE("Dual MIT/GPL");
