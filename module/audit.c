// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Hands each audit record to the monitor, as Linux makes it.

#include <linux/netlink.h>

#include "parts.h"

#define RECORD 4

// A page for a record's text.
static char *text;
static DEFINE_RAW_SPINLOCK(text_lock);
static void (*linux_audit_log_end)(struct sk_buff **buffer);

static u32 record(size_t length) {
    struct words words = {__pa(text), length, ktime_get_real_fast_ns() / NSEC_PER_USEC};

    return call_monitor(RECORD, &words);
}

// A long one goes in parts.
static void record_message(struct sk_buff *buffer) {
    struct nlmsghdr *message = nlmsg_hdr(buffer);
    char *rest = NLMSG_DATA(message);
    size_t left, part;

    guard(raw_spinlock_irqsave)(&text_lock);
    for (left = buffer->len - NLMSG_HDRLEN; left; left -= part, rest += part) {
        size_t head = sprintf(text, "type=%u ", message->nlmsg_type);

        part = min(left, PAGE_SIZE - head);
        memcpy(text + head, rest, part);
        if (record(head + part))
            pr_warn_ratelimited("pageblind: the protected log is full\n");
    }
}

// Linux keeps `struct audit_buffer` to itself. It starts with the message.
static void end_record(struct sk_buff **buffer) {
    if (buffer)
        record_message(*buffer);
    linux_audit_log_end(buffer);
}

void __init record_audits(void) {
    text = (char *)__get_free_page(GFP_KERNEL | __GFP_NOFAIL);
    if (record(sprintf(text, "pageblind: recording starts")) != SVSM_ERR_UNSUPPORTED_CALL)
        redirect("audit_log_end", end_record, &linux_audit_log_end);
}
