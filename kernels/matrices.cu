// Kernels on row-major n x n matrices.

#define TILE 64   // a group of 256 items computes TILE x TILE of the product
#define DEPTH 16  // from this many columns of a, and rows of b, at a time
#define SIDE 16   // its items form a square of this side
#define SPAN 4    // and each keeps SPAN x SPAN sums in registers

KERNEL matmul(ARGUMENTS) {
    SHARED float left[DEPTH][TILE + 1];  // transposed; the padding spreads the stores over the banks
    SHARED float right[DEPTH][TILE];
    const unsigned tiles = (n + TILE - 1) / TILE;
    const unsigned top = GROUP / tiles * TILE, first = GROUP % tiles * TILE;
    const unsigned y = LANE / SIDE, x = LANE % SIDE;
    float sums[SPAN][SPAN] = {{0.0f}};

    for (unsigned base = 0; base < n; base += DEPTH) {
        for (unsigned cell = LANE; cell < TILE * DEPTH; cell += SIDE * SIDE) {
            const unsigned row = top + cell / DEPTH, along = base + cell % DEPTH;
            left[cell % DEPTH][cell / DEPTH] = row < n && along < n ? a[row * n + along] : 0.0f;
            const unsigned down = base + cell / TILE, column = first + cell % TILE;
            right[cell / TILE][cell % TILE] = down < n && column < n ? b[down * n + column] : 0.0f;
        }
        BARRIER();
        for (unsigned k = 0; k < DEPTH; k++)
            for (unsigned i = 0; i < SPAN; i++)
                for (unsigned j = 0; j < SPAN; j++) sums[i][j] += left[k][y + i * SIDE] * right[k][x + j * SIDE];
        BARRIER();
    }
    for (unsigned i = 0; i < SPAN; i++)
        for (unsigned j = 0; j < SPAN; j++) {
            const unsigned row = top + y + i * SIDE, column = first + x + j * SIDE;
            if (row < n && column < n) out[row * n + column] = sums[i][j];
        }
}

// One item a column, so that neighbouring items read neighbouring words.
KERNEL column_max(ARGUMENTS) {
    const unsigned column = ITEM;
    if (column >= n) return;
    float largest = a[column];
    for (unsigned row = 1; row < n; row++) largest = fmaxf(largest, a[row * n + column]);
    out[column] = largest;
}
