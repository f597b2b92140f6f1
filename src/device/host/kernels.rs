//! The arithmetic of `kernels/`, written for a CPU's vector units.

use std::f32::consts::TAU;

use ndarray::{ArrayView2, ArrayViewMut2, linalg::general_mat_mul};

use crate::device::{Kernel, Launch};

/// Runs a kernel on slices of exactly the sizes that it declares.
pub fn run(launch: &Launch, out: &mut [f32], a: &[f32], b: &[f32]) {
    let (n, seed, scale) = (launch.n as usize, launch.seed, launch.scale);
    match launch.kernel {
        Kernel::RandomUniform => fill(out, |i| scale * unit_random(i, seed)),
        Kernel::RandomNormal => {
            fill(out, |i| {
                scale * (-2.0 * (1.0 - unit_random(i, seed)).ln()).sqrt() * (TAU * unit_random(i, !seed)).cos()
            });
        }
        Kernel::VectorAdd => out.iter_mut().zip(a).zip(b).for_each(|((out, a), b)| *out = a + b),
        Kernel::Matmul => {
            let square = |data| ArrayView2::from_shape((n, n), data).expect("n × n elements");
            let mut product = ArrayViewMut2::from_shape((n, n), out).expect("n × n elements");
            general_mat_mul(1.0, &square(a), &square(b), 0.0, &mut product);
        }
        Kernel::ColumnMax => {
            out.copy_from_slice(&a[..n]);
            a.chunks_exact(n)
                .for_each(|row| out.iter_mut().zip(row).for_each(|(largest, x)| *largest = largest.max(*x)));
        }
        Kernel::VortexFused => advance(out, a, scale, |re, im| {
            let (xs, ys) = a.split_at(n);
            for k in 0..n {
                let (x_k, y_k, c) = (xs[k], ys[k], b[k]);
                for (((re, im), x), y) in re.iter_mut().zip(im.iter_mut()).zip(xs).zip(ys) {
                    let (real, imaginary) = quotient(c, x - x_k, y - y_k);
                    (*re, *im) = (*re + real, *im + imaginary);
                }
            }
        }),
        Kernel::VortexDifferences => {
            for (square, parts) in out.chunks_exact_mut(n * n).zip(a.chunks_exact(n)) {
                for (row, part_k) in square.chunks_exact_mut(n).zip(parts) {
                    row.iter_mut().zip(parts).for_each(|(out, part)| *out = part - part_k);
                }
            }
        }
        Kernel::VortexQuotients => {
            let ((re, im), (dx, dy)) = (out.split_at_mut(n * n), a.split_at(n * n));
            for (k, &c) in b.iter().enumerate() {
                let row = k * n..(k + 1) * n;
                let cells = re[row.clone()].iter_mut().zip(&mut im[row.clone()]).zip(&dx[row.clone()]).zip(&dy[row]);
                cells.for_each(|(((re, im), &dx), &dy)| (*re, *im) = quotient(c, dx, dy));
            }
        }
        Kernel::VortexSum => advance(out, a, scale, |re, im| {
            for (sums, square) in [re, im].into_iter().zip(b.chunks_exact(n * n)) {
                square.chunks_exact(n).for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += x));
            }
        }),
    }
}

fn fill(out: &mut [f32], value: impl Fn(u32) -> f32) {
    out.iter_mut().enumerate().for_each(|(index, out)| *out = value(index as u32));
}

fn scramble(x: u32) -> u32 {
    let x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

fn unit_random(index: u32, seed: u32) -> f32 {
    (scramble(index ^ scramble(seed.wrapping_add(0x9e37_79b9))) >> 8) as f32 / 16_777_216.0
}

/// c / (dx + i·dy), or nothing for a vortex and itself.
fn quotient(c: f32, dx: f32, dy: f32) -> (f32, f32) {
    let squared = dx * dx + dy * dy;
    let weight = if squared > 0.0 { c / squared } else { 0.0 };
    (weight * dx, -weight * dy)
}

/// Moves each vortex by i·dt/2π times the complex sum that `accumulate` builds.
fn advance(out: &mut [f32], z: &[f32], dt: f32, accumulate: impl FnOnce(&mut [f32], &mut [f32])) {
    out.fill(0.0);
    let ((re, im), (xs, ys)) = (out.split_at_mut(z.len() / 2), z.split_at(z.len() / 2));
    accumulate(re, im);
    for (((re, im), x), y) in re.iter_mut().zip(im).zip(xs).zip(ys) {
        (*re, *im) = (x - dt / TAU * *im, y + dt / TAU * *re);
    }
}
