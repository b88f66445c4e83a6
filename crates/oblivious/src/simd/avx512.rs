//! The vector operations in AVX-512. Ordered comparisons are signed.

use core::arch::x86_64::*;

type Vector = __m512i;

kernels!("avx512f", zmm_reg);

operations! {
    "avx512f";
    fn splat128(a: [u64; 2]) -> Vector { _mm512_broadcast_i32x4(_mm_set_epi64x(a[1] as i64, a[0] as i64)) }
    fn splat64(a: u64) -> Vector { _mm512_set1_epi64(a as i64) }
    fn splat32(a: u32) -> Vector { _mm512_set1_epi32(a as i32) }
    fn and(a: Vector, b: Vector) -> Vector { _mm512_and_si512(a, b) }
    fn or(a: Vector, b: Vector) -> Vector { _mm512_or_si512(a, b) }
    fn xor(a: Vector, b: Vector) -> Vector { _mm512_xor_si512(a, b) }
    fn add32(a: Vector, b: Vector) -> Vector { _mm512_add_epi32(a, b) }
    fn add64(a: Vector, b: Vector) -> Vector { _mm512_add_epi64(a, b) }
    fn fall15(a: Vector) -> Vector { _mm512_srli_epi64::<15>(a) }
    fn min32(a: Vector, b: Vector) -> Vector { _mm512_min_epu32(a, b) }
    fn equal32(a: Vector, b: Vector) -> __mmask16 { _mm512_cmpeq_epi32_mask(a, b) }
    fn equal64(a: Vector, b: Vector) -> __mmask8 { _mm512_cmpeq_epi64_mask(a, b) }
    fn less32(a: Vector, b: Vector) -> __mmask16 { _mm512_cmplt_epi32_mask(a, b) }
    fn within64(a: Vector, start: Vector, end: Vector) -> __mmask8 {
        // One comparison: a second, masked by the first, may load only the lanes that passed.
        let length = _mm512_sub_epi64(_mm512_max_epi64(start, end), start);
        _mm512_cmplt_epu64_mask(_mm512_sub_epi64(a, start), length)
    }
    // Opaque, or what computes an input could be done under the mask, with a masked load.
    fn select32(lanes: __mmask16, yes: Vector, no: Vector) -> Vector { _mm512_mask_blend_epi32(lanes, opaque(no), opaque(yes)) }
    fn select64(lanes: __mmask8, yes: Vector, no: Vector) -> Vector { _mm512_mask_blend_epi64(lanes, opaque(no), opaque(yes)) }
    fn bits64(lanes: __mmask8) -> u32 { u32::from(lanes) }
    fn spread_min32(a: Vector) -> Vector {
        let a = min32(a, _mm512_shuffle_i32x4::<0x4e>(a, a));
        let a = min32(a, _mm512_shuffle_i32x4::<0xb1>(a, a));
        let a = min32(a, _mm512_shuffle_epi32::<0x4e>(a));
        min32(a, _mm512_shuffle_epi32::<0xb1>(a))
    }
}
