//! The vector operations in AVX2. Ordered comparisons are signed.

use core::arch::x86_64::*;

type Vector = __m256i;

kernels!("avx2", ymm_reg);

operations! {
    "avx2";
    fn splat128(a: [u64; 2]) -> Vector { load(&[a[0], a[1], a[0], a[1]]) }
    fn splat64(a: u64) -> Vector { _mm256_set1_epi64x(a as i64) }
    fn splat32(a: u32) -> Vector { _mm256_set1_epi32(a as i32) }
    fn and(a: Vector, b: Vector) -> Vector { _mm256_and_si256(a, b) }
    fn or(a: Vector, b: Vector) -> Vector { _mm256_or_si256(a, b) }
    fn xor(a: Vector, b: Vector) -> Vector { _mm256_xor_si256(a, b) }
    fn add32(a: Vector, b: Vector) -> Vector { _mm256_add_epi32(a, b) }
    fn add64(a: Vector, b: Vector) -> Vector { _mm256_add_epi64(a, b) }
    fn fall15(a: Vector) -> Vector { _mm256_srli_epi64::<15>(a) }
    fn min32(a: Vector, b: Vector) -> Vector { _mm256_min_epu32(a, b) }
    fn equal32(a: Vector, b: Vector) -> Vector { _mm256_cmpeq_epi32(a, b) }
    fn equal64(a: Vector, b: Vector) -> Vector { _mm256_cmpeq_epi64(a, b) }
    fn less32(a: Vector, b: Vector) -> Vector { _mm256_cmpgt_epi32(b, a) }
    fn within64(a: Vector, start: Vector, end: Vector) -> Vector {
        _mm256_andnot_si256(_mm256_cmpgt_epi64(start, a), _mm256_cmpgt_epi64(end, a))
    }
    fn select32(lanes: Vector, yes: Vector, no: Vector) -> Vector { _mm256_blendv_epi8(no, yes, lanes) }
    fn select64(lanes: Vector, yes: Vector, no: Vector) -> Vector { _mm256_blendv_epi8(no, yes, lanes) }
    fn bits64(lanes: Vector) -> u32 { _mm256_movemask_pd(_mm256_castsi256_pd(lanes)) as u32 }
    fn spread_min32(a: Vector) -> Vector {
        let a = min32(a, _mm256_permute2x128_si256::<1>(a, a));
        let a = min32(a, _mm256_shuffle_epi32::<0x4e>(a));
        min32(a, _mm256_shuffle_epi32::<0xb1>(a))
    }
}
