// Compaction: a scan of the flags, in which each tile lists its chosen elements and then copies them side by side. A
// flag is set if it has any of the bits in `mask`. An element is `WORDS` of the type `Word`.

#define TILE (GROUP_ITEMS * RUN)

// Gives one bit for each flag in this item's run.
FUNCTION u32 load_flags(GLOBAL const Flag* flags, u64 mask, int count, LOCAL u8* staged) {
    int left = count - (int)ITEM;
    Flag loaded[RUN] = {0};
    FOR_FILLED(k, GROUP_ITEMS, left, { loaded[k] = (flags + ITEM)[k * GROUP_ITEMS]; })
    FOR_RUN(k) staged[k * GROUP_ITEMS + ITEM] = (loaded[k] & (Flag)mask) != 0;
    sync_group();
    u32 bits = 0;
    FOR_RUN(k) bits |= (u32)staged[ITEM * RUN + k] << k;
    return bits;
}

#if !CUDA
KERNEL compact_totals(GLOBAL const Flag* RESTRICT flags, u64 mask, u64 len, GLOBAL Tree* tree) {
    SHARED u8 staged[TILE];
    SHARED ScanRoom room;
    u64 start = GROUP * TILE;
    Sum total = scan_group(popcount(load_flags(flags + start, mask, filled(len, start, TILE), staged)), &room).total;
    if (ITEM == 0) tree[GROUP] = total;
}
#endif

KERNEL compact_tiles(GLOBAL const Word* RESTRICT from, GLOBAL const Flag* RESTRICT flags, GLOBAL Word* RESTRICT to,
                     GLOBAL Sum* count, u64 mask, u64 len, GLOBAL Tree* tree) {
    SHARED u8 staged[TILE];
    SHARED u16 chosen[TILE];
    SHARED ScanRoom room, tree_room;
    u64 tile = take_tile(tree), start = tile * TILE;
    u32 bits = load_flags(flags + start, mask, filled(len, start, TILE), staged);
    Scanned runs = scan_group(popcount(bits), &room);
    u32 place = (u32)runs.before;
    FOR_RUN(k)
        if (bits >> k & 1) chosen[place++] = (u16)(ITEM * RUN + k);
    // Its barrier also makes `chosen` visible.
    u64 before = sum_before_tile(tree, tile, runs.total, &tree_room);

    from += start * WORDS;
    to += before * WORDS;
    u64 words = (u64)runs.total * WORDS;
    for (u64 first = ITEM; first < words; first += 8 * GROUP_ITEMS) {
        // Several loads are in flight before the first is stored.
        Word loaded[8];
        UNROLL for (u32 k = 0; k < 8; k++) {
            u64 word = first + k * GROUP_ITEMS;
            if (word < words) loaded[k] = from[(u64)chosen[word / WORDS] * WORDS + word % WORDS];
        }
        UNROLL for (u32 k = 0; k < 8; k++)
            if (first + k * GROUP_ITEMS < words) to[first + k * GROUP_ITEMS] = loaded[k];
    }
    if (tile == GROUPS - 1 && ITEM == 0) *count = (Sum)before + runs.total;
}
