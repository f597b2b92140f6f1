// n point vortices: z[j] += dt * i / (2 pi) * (the sum over k != j of c[k] / (z[j] - z[k])).
// A complex array holds all its real parts, then all its imaginary parts. Element (j, k) of a
// temporary is at k * n + j. scale is dt.

FUNCTION void advance(GLOBAL float *out, GLOBAL const float *z, unsigned j, unsigned n, float dt, float re, float im) {
    out[j] = z[j] - dt * 0.15915494f * im;
    out[n + j] = z[n + j] + dt * 0.15915494f * re;
}

// c / |d|^2, or nothing for a vortex and itself.
FUNCTION float pull(float c, float dx, float dy) {
    const float squared = dx * dx + dy * dy;
    return squared > 0.0f ? c / squared : 0.0f;
}

// A whole step with no temporaries. a: z. b: c.
KERNEL vortex_fused(ARGUMENTS) {
    const unsigned j = ITEM;
    if (j >= n) return;
    const float x = a[j], y = a[n + j];
    float re = 0.0f, im = 0.0f;
    for (unsigned k = 0; k < n; k++) {
        const float dx = x - a[k], dy = y - a[n + k], weight = pull(b[k], dx, dy);
        re += weight * dx;
        im -= weight * dy;
    }
    advance(out, a, j, n, scale, re, im);
}

// out: z[j] - z[k]. a: z.
KERNEL vortex_differences(ARGUMENTS) {
    const unsigned cell = ITEM;
    if (cell >= n * n) return;
    out[cell] = a[cell % n] - a[cell / n];
    out[n * n + cell] = a[n + cell % n] - a[n + cell / n];
}

// out: c[k] / (z[j] - z[k]). a: the differences. b: c.
KERNEL vortex_quotients(ARGUMENTS) {
    const unsigned cell = ITEM;
    if (cell >= n * n) return;
    const float dx = a[cell], dy = a[n * n + cell], weight = pull(b[cell / n], dx, dy);
    out[cell] = weight * dx;
    out[n * n + cell] = -weight * dy;
}

// out: the new z. a: z. b: the quotients.
KERNEL vortex_sum(ARGUMENTS) {
    const unsigned j = ITEM;
    if (j >= n) return;
    float re = 0.0f, im = 0.0f;
    for (unsigned k = 0; k < n; k++) {
        re += b[k * n + j];
        im += b[n * n + k * n + j];
    }
    advance(out, a, j, n, scale, re, im);
}
