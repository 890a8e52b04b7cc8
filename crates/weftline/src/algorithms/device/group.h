// Sums within a group, of the type `Sum`. `host/scan.rs` adds in the same order, which floats depend on.

#define WARPS (GROUP_ITEMS / 32)
#define WARP (ITEM / 32)
#define LANE (ITEM % 32)
// Counts `k` through an item's elements of a tile.
#define FOR_RUN(k) UNROLL for (int k = 0; k < RUN; k++)
// The same for those that exist, where they are `stride` apart and the data ends `left` behind the first. A whole tile
// has no branches, so that its accesses overlap.
#define FOR_FILLED(k, stride, left, body) \
    if ((RUN - 1) * stride < left) FOR_RUN(k) body \
    else FOR_RUN(k) if (k * stride < left) body

typedef struct {
    Sum warp_totals[WARPS];
#if !CUDA
    Sum exchange[GROUP_ITEMS];
#endif
} ScanRoom;

// How many of `len` elements lie in the tile of `size` that begins at `start`.
FUNCTION int filled(u64 len, u64 start, u32 size) {
    return (int)min(len - start, (u64)size);
}

// The value of the lane `distance` below, or zero if there is none.
FUNCTION Sum from_lower_lane(Sum value, u32 distance, LOCAL ScanRoom* room) {
#if CUDA
    Sum lower = __shfl_up_sync(~0u, value, distance);
    return LANE >= distance ? lower : 0;
#else
    room->exchange[ITEM] = value;
    sync_warp();
    Sum lower = LANE >= distance ? room->exchange[ITEM - distance] : 0;
    sync_warp();
    return lower;
#endif
}

// The sum over this lane and those below it. The last lane's is a balanced tree of neighbouring pairs.
FUNCTION Sum scan_warp(Sum value, LOCAL ScanRoom* room) {
    value += from_lower_lane(value, 1, room);
    value += from_lower_lane(value, 2, room);
    value += from_lower_lane(value, 4, room);
    value += from_lower_lane(value, 8, room);
    return value + from_lower_lane(value, 16, room);
}

typedef struct {
    // Over the items before this one, and over all.
    Sum before, total;
} Scanned;

// A barrier must separate two calls with the same room.
FUNCTION Scanned scan_group(Sum value, LOCAL ScanRoom* room) {
    Sum through = scan_warp(value, room);
    Sum before_in_warp = from_lower_lane(through, 1, room);
    if (LANE == 31) room->warp_totals[WARP] = through;
    sync_group();
    Scanned sums = {0, 0};
    UNROLL for (u32 warp = 0; warp < WARPS; warp++) {
        if (warp == WARP) sums.before = sums.total + before_in_warp;
        sums.total += room->warp_totals[warp];
    }
    return sums;
}
