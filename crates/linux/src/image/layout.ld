/* Above every address that a program can map. */
ENTRY(_start)
SECTIONS {
    . = 0x7c2000000000 + SIZEOF_HEADERS;
    /* First, since a section that is aligned to a page would leave the headers unmapped. */
    .windows ALIGN(8) : { pageblind_windows = .; KEEP(*(.windows)) pageblind_windows_end = .; }
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) }
    .got : { *(.got .got.*) }
    . = ALIGN(4096);
    .text : { *(.text .text.*) }
    . = ALIGN(4096);
    .data : { *(.data .data.*) pageblind_file_end = .; }
    .bss : { *(.bss .bss.*) }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.*) }
}
