// Prefix sums of `Value`s. A group takes a tile, and each of its items a run of `RUN` neighbouring elements. `RUN` is
// odd, so that the items of a warp use different banks of group memory.

#define TILE (GROUP_ITEMS * RUN)

// Copies a tile into group memory, padded with zeros, and gives the sum of this item's run.
FUNCTION Sum load_tile(GLOBAL const Value* from, int count, LOCAL Value* staged) {
    int left = count - (int)ITEM;
    Value loaded[RUN] = {0};
    FOR_FILLED(k, GROUP_ITEMS, left, { loaded[k] = (from + ITEM)[k * GROUP_ITEMS]; })
    FOR_RUN(k) staged[k * GROUP_ITEMS + ITEM] = loaded[k];
    sync_group();
    Sum sum = 0;
    FOR_RUN(k) sum += staged[ITEM * RUN + k];
    return sum;
}

#if !CUDA
KERNEL scan_totals(GLOBAL const Value* RESTRICT from, u64 len, GLOBAL Tree* tree) {
    SHARED Value staged[TILE];
    SHARED ScanRoom room;
    u64 start = GROUP * TILE;
    Sum total = scan_group(load_tile(from + start, filled(len, start, TILE), staged), &room).total;
    if (ITEM == 0) tree[GROUP] = total;
}
#endif

KERNEL scan_tiles(GLOBAL const Value* RESTRICT from, GLOBAL Value* RESTRICT to, u64 len, u32 is_inclusive,
                  GLOBAL Tree* tree) {
    SHARED Value staged[TILE];
    SHARED ScanRoom room, tree_room;
    u64 tile = take_tile(tree), start = tile * TILE;
    int count = filled(len, start, TILE), left = count - (int)ITEM;
    Scanned runs = scan_group(load_tile(from + start, count, staged), &room);
    Sum base = sum_before_tile(tree, tile, runs.total, &tree_room) + runs.before;

    // The run is summed apart from `base`, in which small floats would be lost one by one.
    Sum before = 0;
    FOR_RUN(k) {
        Sum through = before + staged[ITEM * RUN + k];
        staged[ITEM * RUN + k] = (Value)(base + (is_inclusive ? through : before));
        before = through;
    }
    sync_group();
    FOR_FILLED(k, GROUP_ITEMS, left, { (to + start + ITEM)[k * GROUP_ITEMS] = staged[k * GROUP_ITEMS + ITEM]; })
}
