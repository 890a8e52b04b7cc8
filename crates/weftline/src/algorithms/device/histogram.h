// Counts `Value`s in bins of equal width. `binning.rs` explains `Binning`, and has the same arithmetic.
//
// A group counts in `SLOTS` counters of its own, and adds them to the bins at the end. Where the bins are few, each has
// up to 32 counters, so that the lanes of a warp do not meet in one bank. Bytes are counted by value, and binned only at
// the end. Where the bins outnumber the counters, every value goes straight to its bin.

#define NO_BIN (~(u64)0)
#define IS_BYTE (sizeof(Value) == 1)
#define PACKED (16 / sizeof(Value))
// The loads of 16 bytes that an item has in flight.
#define LOADS 4

#if IS_FLOAT
typedef struct {
    Value first, last, lower, scale, step;
} Binning;

FUNCTION u64 bin_of(Value value, Binning by, u64 bins) {
    if (!(value >= by.first && value <= by.last)) return NO_BIN;
    u32 bin = min((u32)((value - by.lower) * by.scale), (u32)bins - 1);
    if (bin > 0 && value < by.lower + (Value)bin * by.step) return bin - 1;
    return bin + (bin + 1 < (u32)bins && value >= by.lower + (Value)(bin + 1) * by.step);
}
#else
typedef struct {
    u64 first, span, whole, high, low;
} Binning;

FUNCTION u64 bin_of(Value value, Binning by, u64 bins) {
    u64 offset = (Value)(value - (Value)by.first);
    if (offset > by.span) return NO_BIN;
    if (sizeof(Value) < 8) return offset * by.whole + mul_hi(offset, by.high + (by.low != 0));
    u64 middle = offset * by.high;
    return offset * by.whole + mul_hi(offset, by.high) + (middle + mul_hi(offset, by.low) < middle);
}
#endif

// A count is `count_words` 32-bit words, the least significant first, so no device needs wider atomics.
FUNCTION void add_to_bin(GLOBAL u32* counts, u32 count_words, u64 bin, u32 more) {
    if (bin == NO_BIN || more == 0) return;
    if (count_words == 1) atomic_add(&counts[bin], more);
    else if (atomic_add(&counts[2 * bin], more) + more < more) atomic_add(&counts[2 * bin + 1], 1u);
}

FUNCTION void tally(Value value, Binning by, u64 bins, u32 copies, LOCAL u32* own, GLOBAL u32* counts, u32 count_words) {
    if (IS_BYTE) {
        atomic_add(&own[(u32)value * 32], 1u);
        return;
    }
    u64 bin = bin_of(value, by, bins);
    if (!HAS_SLOTS) add_to_bin(counts, count_words, bin, 1);
    else if (bin != NO_BIN) atomic_add(&own[(u32)bin * copies], 1u);
}

typedef union {
    uint4 whole;
    Value values[PACKED];
} Packed;

// `copies` is the number of counters for each bin: a power of two. No group is given 2^32 values.
KERNEL histogram(GLOBAL const Value* RESTRICT from, u64 len, Binning by, u32 copies, GLOBAL u32* counts, u64 bins,
                 u32 count_words) {
    SHARED u32 slots[HAS_SLOTS ? SLOTS : 1];
    u32 rows = IS_BYTE ? 256 : HAS_SLOTS ? (u32)bins : 0;
    for (u32 slot = ITEM; slot < rows * copies; slot += GROUP_ITEMS) slots[slot] = 0;
    sync_group();
    LOCAL u32* own = slots + (ITEM & (copies - 1));
#define TALLY(value) tally(value, by, bins, copies, own, counts, count_words)

    // The values before the first multiple of 16 bytes, and after the last, are read one by one.
    u64 head = min((u64)(-(size_t)from % 16 / sizeof(Value)), len);
    u64 packs = (len - head) / PACKED, tail = head + packs * PACKED;
    if (GROUP == 0 && ITEM < head) TALLY(from[ITEM]);
    if (GROUP == 0 && tail + ITEM < len) TALLY(from[tail + ITEM]);
    GLOBAL const uint4* packed = (GLOBAL const uint4*)(from + head);
    for (u64 first = GROUP * LOADS * GROUP_ITEMS + ITEM; first < packs; first += GROUPS * LOADS * GROUP_ITEMS) {
        Packed loaded[LOADS];
        UNROLL for (u32 k = 0; k < LOADS; k++)
            if (first + k * GROUP_ITEMS < packs) loaded[k].whole = packed[first + k * GROUP_ITEMS];
        UNROLL for (u32 k = 0; k < LOADS; k++) {
            if (first + k * GROUP_ITEMS >= packs) break;
            UNROLL for (u32 part = 0; part < PACKED; part++) TALLY(loaded[k].values[part]);
        }
    }
    sync_group();

    for (u32 row = ITEM; row < rows; row += GROUP_ITEMS) {
        u32 sum = 0;
        for (u32 copy = 0; copy < copies; copy++) sum += slots[row * copies + ((copy + ITEM) & (copies - 1))];
        add_to_bin(counts, count_words, IS_BYTE ? bin_of((Value)row, by, bins) : row, sum);
    }
}
