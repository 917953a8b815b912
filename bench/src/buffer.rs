//! Buffers that start on a page. Direct I/O needs them, and on some processors the kernel copies to
//! other addresses several times more slowly, which a benchmark would blame on what it measures.

const PAGE_BYTES: usize = 4096;

/// Allocates `length` aligned bytes within `memory`.
pub(crate) fn page_aligned(memory: &mut Vec<u8>, length: usize) -> &mut [u8] {
    *memory = vec![0; length + PAGE_BYTES];
    let start = memory.as_ptr().align_offset(PAGE_BYTES);
    &mut memory[start..][..length]
}
