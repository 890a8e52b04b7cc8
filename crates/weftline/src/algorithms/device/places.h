// Where a tile's keys of each digit go in a pass of the sort. Each half defines `BOOKS`, the scatter's parameters
// for that, and the macros that it calls in turn: `take_tile`, `known_place`, `announce` and `awaited_place`. The first
// place of an item's digit is the sum of the known and the awaited one.

#if CUDA

// One launch counts the digits of all passes. In a pass, a group publishes its counts, and adds up those of the earlier
// tiles back to one that has published its whole sum: decoupled look-back. Tiles are handed out in the order in which
// groups start, so every wait is for a group that is running.

// Adds to `totals[pass][digit ^ flip]`. `last_flip` is the `flip` of the last pass, the only one to have any.
KERNEL sort_totals(GLOBAL const Key* RESTRICT keys, u64 len, u32 last_flip, u32 chunk_tiles, GLOBAL u64* totals) {
#define FOR_PASSES UNROLL for (u32 pass = 0; pass < sizeof(Key); pass++)
#define FLIP (pass == sizeof(Key) - 1 ? last_flip : 0)
    SHARED u32 counts[sizeof(Key)][DIGITS];
    FOR_PASSES counts[pass][ITEM] = 0;
    sync_group();
    u64 tiles = (len + TILE - 1) / TILE, first = GROUP * chunk_tiles;
    u64 end = first + filled(tiles, first, chunk_tiles);
    for (u64 tile = first; tile < end; tile++) {
        int left = filled(len, tile * TILE, TILE) - (int)ITEM;
        Key own[RUN] = {0};
        FOR_FILLED(k, GROUP_ITEMS, left, { own[k] = (keys + tile * TILE + ITEM)[k * GROUP_ITEMS]; })
        FOR_FILLED(k, GROUP_ITEMS, left, { FOR_PASSES atomic_add(&counts[pass][digit_of(own[k], pass, FLIP)], 1u); })
    }
    sync_group();
    FOR_PASSES atomic_add(&totals[pass * DIGITS + (ITEM ^ FLIP)], (u64)counts[pass][ITEM]);
}

// `starts` is the exclusive scan of all the totals. `board` starts as zeros. Its first row counts the groups that have
// started, and each tile has a further row: for each digit a count, below two bits that say which count it is.
#define BOOKS GLOBAL const u64* RESTRICT starts, volatile Status* board
#define OWN_COUNT ((Status)1 << (8 * sizeof(Status) - 2))
#define WHOLE_SUM (2 * OWN_COUNT)

FUNCTION u64 take_ticket(volatile Status* board) {
    SHARED u32 ticket;
    if (ITEM == 0) ticket = atomicAdd((u32*)board, 1);
    sync_group();
    return ticket;
}

FUNCTION u64 look_back(volatile Status* own, u64 tile, u32 count) {
    Status sum = 0, seen = tile == 0 ? WHOLE_SUM : 0;
    for (volatile Status* earlier = own - DIGITS; seen < WHOLE_SUM; earlier -= DIGITS) {
        do seen = *earlier;
        while (seen < OWN_COUNT);
        sum += seen % OWN_COUNT;
    }
    *own = WHOLE_SUM | (sum + count);
    return sum;
}

#define take_tile() take_ticket(board)
#define known_place(tile) (starts[pass * DIGITS + (ITEM ^ flip)] - pass * len)
// The first tile's count is its whole sum at once, so nobody looks back beyond it.
#define announce(tile, count) (board[(1 + tile) * DIGITS + ITEM] = (tile == 0 ? WHOLE_SUM : OWN_COUNT) | count)
#define awaited_place(tile, count) look_back(&board[(1 + tile) * DIGITS + ITEM], tile, count)

#else

// No group may wait for another, so each pass first counts each digit in each chunk, and scans those counts.

// Writes `chunk_counts[digit ^ flip][chunk]`, and in `earlier[tile][digit]` the count over the chunk's earlier tiles.
KERNEL sort_count(GLOBAL const Key* RESTRICT keys, u64 len, u32 pass, u32 flip, u32 chunk_tiles,
                  GLOBAL u32* RESTRICT earlier, GLOBAL u64* RESTRICT chunk_counts) {
    SHARED u32 counts[DIGITS];
    counts[ITEM] = 0;
    u64 tiles = (len + TILE - 1) / TILE, first = GROUP * chunk_tiles;
    u64 end = first + filled(tiles, first, chunk_tiles);
    for (u64 tile = first; tile < end; tile++) {
        int left = filled(len, tile * TILE, TILE) - (int)ITEM;
        Key own[RUN];
        FOR_RUN(k) own[k] = padding(flip);
        FOR_FILLED(k, GROUP_ITEMS, left, { own[k] = (keys + tile * TILE + ITEM)[k * GROUP_ITEMS]; })
        earlier[tile * DIGITS + ITEM] = counts[ITEM];
        sync_group();
        FOR_RUN(k) atomic_add(&counts[digit_of(own[k], pass, flip)], 1u);
        sync_group();
    }
    u64 padded = ITEM == DIGITS - 1 && end == tiles ? tiles * TILE - len : 0;
    chunk_counts[(ITEM ^ flip) * GROUPS + GROUP] = counts[ITEM] - padded;
}

#define BOOKS u32 chunk_tiles, GLOBAL const u32* RESTRICT earlier, GLOBAL const u64* RESTRICT chunk_places
#define CHUNKS (((u32)GROUPS + chunk_tiles - 1) / chunk_tiles)
#define take_tile() GROUP
#define known_place(tile) (chunk_places[(ITEM ^ flip) * CHUNKS + (u32)tile / chunk_tiles] + earlier[tile * DIGITS + ITEM])
#define announce(tile, count)
#define awaited_place(tile, count) 0

#endif
