/* The boot code runs where it is loaded. The rest runs at the top of every address space. */
ENTRY(pageblind_boot_snp)
IMAGE = 0xffffffff80000000;
PHDRS {
    note PT_NOTE;
    boot PT_LOAD;
    code PT_LOAD;
    data PT_LOAD;
    shift PT_LOAD;
    statics PT_LOAD;
}
SECTIONS {
    . = 0x100000;
    .note.pvh : { KEEP(*(.note.pvh)) } :boot :note
    .boot : { KEEP(*(.boot)) } :boot
    ASSERT(. <= 0x110000, "the boot code reaches into the save areas")

    . = IMAGE + 0x200000;
    .fixed : AT(ADDR(.fixed) - IMAGE) { pageblind_fixed = .; *(.fixed) } :code
    .text ALIGN(4096) : AT(ADDR(.text) - IMAGE) { pageblind_text = .; *(.text .text.*) }
    .rodata ALIGN(4096) : AT(ADDR(.rodata) - IMAGE) {
        pageblind_rodata = .;
        *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*)
    }
    .got : AT(ADDR(.got) - IMAGE) { *(.got .got.*) }
    pageblind_first_statics = ALIGN(4096);

    /* Only the statics of these two crates are shared. Others may point into a process's heap. */
    . = pageblind_first_statics + 0x1000;
    .data : AT(ADDR(.data) - IMAGE) { pageblind_data = .; *(.data.*pageblind_kernel*vmpl* .data.*pageblind_ring0*) } :data
    .bss : AT(ADDR(.bss) - IMAGE) { *(.bss.*pageblind_kernel*vmpl* .bss.*BOOT_STACK* .bss.*pageblind_ring0*) }
    /* Above Linux, each shift has its own copy of the rest, and of the tables that map it. */
    . = MAX(ALIGN(4096), ALIGN(ADDR(.data), 0x200000));
    .shift : AT(ADDR(.shift) - IMAGE) { pageblind_shifts_data = .; *(.data.shift .data.*pageblind_kernel*) } :shift
    .shift_bss : AT(ADDR(.shift_bss) - IMAGE) { *(.bss.*pageblind_kernel*) . = ALIGN(4096); pageblind_end = .; }
    .statics 0xffffffffc0000000 : AT(pageblind_first_statics - IMAGE) {
        *(.data .data.* .bss .bss.*)
        . = ADDR(.statics) + 0x1000;
    } :statics
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.*) }
}
