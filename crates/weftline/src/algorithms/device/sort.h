// One pass of a radix sort, which orders `Key`s stably by the byte at `shift`, called their digit.
//
// A tile is `RUN` keys for each item of a group, and a chunk is `chunk_tiles` tiles. `sort_count` counts each digit in
// each chunk, a scan of those counts gives their places, and `sort_scatter` moves the keys there. No group waits for
// another. A group has as many items as there are digits, so item `d` keeps the books of digit `d`.

#define TILE (GROUP_ITEMS * RUN)
#define DIGITS 256

// `flip` has the sign bit, in the pass that sees it. Negative floats are in the reverse order of their bits.
FUNCTION u32 digit_of(Key key, u32 shift, u32 flip) {
    if (IS_FLOAT && key >> (8 * sizeof(Key) - 1)) flip = DIGITS - 1;
    return ((u32)(key >> shift) ^ flip) % DIGITS;
}

// Writes `chunk_counts[digit][chunk]`, and in `earlier[tile][digit]` the count over the chunk's earlier tiles.
KERNEL sort_count(GLOBAL const Key* RESTRICT keys, u64 len, u32 shift, u32 flip, u32 chunk_tiles,
                  GLOBAL u32* RESTRICT earlier, GLOBAL u64* RESTRICT chunk_counts) {
    SHARED u32 counts[DIGITS];
    counts[ITEM] = 0;
    u64 tiles = (len + TILE - 1) / TILE, first = GROUP * chunk_tiles;
    u64 end = first + filled(tiles, first, chunk_tiles);
    for (u64 tile = first; tile < end; tile++) {
        u32 count = filled(len, tile * TILE, TILE);
        GLOBAL const Key* own = keys + tile * TILE + ITEM;
        Key loaded[RUN];
        UNROLL for (u32 k = 0; k < RUN; k++) loaded[k] = k * GROUP_ITEMS + ITEM < count ? own[k * GROUP_ITEMS] : 0;
        earlier[tile * DIGITS + ITEM] = counts[ITEM];
        sync_group();
        UNROLL for (u32 k = 0; k < RUN; k++)
            if (k * GROUP_ITEMS + ITEM < count) atomic_add(&counts[digit_of(loaded[k], shift, flip)], 1u);
        sync_group();
    }
    chunk_counts[ITEM * GROUPS + GROUP] = counts[ITEM];
}

typedef struct {
    // For each warp and digit: first its count, then the place in the tile of its next key.
    u32 places[WARPS][DIGITS];
#if !CUDA
    // One bit for each lane that has this digit now.
    u32 lanes[WARPS][DIGITS];
#endif
} Ranking;

// Gives each lane of the warp the next place for its digit, the lower lanes first.
FUNCTION u32 take_place(u32 digit, LOCAL Ranking* ranking) {
#if CUDA
    u32 peers = ~0u;
    UNROLL for (u32 bit = 1; bit < DIGITS; bit *= 2) {
        u32 votes = __ballot_sync(~0u, digit & bit);
        peers &= digit & bit ? votes : ~votes;
    }
#else
    atomic_or(&ranking->lanes[WARP][digit], 1u << LANE);
    sync_warp();
    u32 peers = ranking->lanes[WARP][digit];
#endif
    u32 place = ranking->places[WARP][digit] + popcount(peers & ((1u << LANE) - 1));
    sync_warp();
    if (peers >> LANE == 1) {
        ranking->places[WARP][digit] = place + 1;
#if !CUDA
        ranking->lanes[WARP][digit] = 0;
#endif
    }
    sync_warp();
    return place;
}

// Sorts a tile in group memory, so that each digit's keys are then written side by side. The last tile is padded with
// `largest`, which sorts behind its real keys. A value is `WORDS` of the type `Word`, which follow one by one.
KERNEL sort_scatter(u64 len, u32 shift, u32 flip, u64 largest, u32 chunk_tiles, GLOBAL const u32* RESTRICT earlier,
                    GLOBAL const u64* RESTRICT chunk_places, GLOBAL const Key* RESTRICT keys,
                    GLOBAL Key* RESTRICT sorted_keys
#if WORDS
                    , GLOBAL const Word* RESTRICT values, GLOBAL Word* RESTRICT sorted_values
#endif
) {
    SHARED Staged staged[TILE];
    SHARED Ranking ranking;
    // For each digit, what turns a place in the tile into a place in the output.
    SHARED u64 offsets[DIGITS];
    SHARED ScanRoom room;
    u64 start = GROUP * TILE;
    u32 count = filled(len, start, TILE);

    // A warp has a stretch of the tile, and takes 32 keys of it at a time.
    u32 first = WARP * 32 * RUN + LANE;
    Key own[RUN];
    UNROLL for (u32 k = 0; k < RUN; k++) own[k] = first + 32 * k < count ? (keys + start + first)[32 * k] : (Key)largest;
    u32 chunks = ((u32)GROUPS + chunk_tiles - 1) / chunk_tiles;
    u64 target = chunk_places[ITEM * chunks + (u32)GROUP / chunk_tiles] + earlier[GROUP * DIGITS + ITEM];
    UNROLL for (u32 digit = 0; digit < DIGITS; digit += 32) {
        ranking.places[WARP][digit + LANE] = 0;
#if !CUDA
        ranking.lanes[WARP][digit + LANE] = 0;
#endif
    }
    sync_warp();
    UNROLL for (u32 k = 0; k < RUN; k++) atomic_add(&ranking.places[WARP][digit_of(own[k], shift, flip)], 1u);
    sync_group();

    u32 total = 0;
    UNROLL for (u32 warp = 0; warp < WARPS; warp++) total += ranking.places[warp][ITEM];
    u32 next = scan_group(total, &room).before;
    offsets[ITEM] = target - next;
    UNROLL for (u32 warp = 0; warp < WARPS; warp++) {
        u32 in_warp = ranking.places[warp][ITEM];
        ranking.places[warp][ITEM] = next;
        next += in_warp;
    }
    sync_group();

    u32 places[RUN];
    UNROLL for (u32 k = 0; k < RUN; k++) {
        places[k] = take_place(digit_of(own[k], shift, flip), &ranking);
        staged[places[k]] = own[k];
    }
    sync_group();
    u32 digits[RUN];
    UNROLL for (u32 k = 0; k < RUN; k++) {
        u32 place = k * GROUP_ITEMS + ITEM;
        Key key = (Key)staged[place];
        digits[k] = digit_of(key, shift, flip);
        if (place < count) sorted_keys[offsets[digits[k]] + place] = key;
    }

#if WORDS
    for (u64 word = 0; word < WORDS; word++) {
        Word loaded[RUN];
        UNROLL for (u32 k = 0; k < RUN; k++)
            loaded[k] = first + 32 * k < count ? (values + (start + first) * WORDS + word)[(u64)32 * k * WORDS] : 0;
        sync_group();
        UNROLL for (u32 k = 0; k < RUN; k++) staged[places[k]] = loaded[k];
        sync_group();
        UNROLL for (u32 k = 0; k < RUN; k++) {
            u32 place = k * GROUP_ITEMS + ITEM;
            if (place < count) sorted_values[(offsets[digits[k]] + place) * WORDS + word] = (Word)staged[place];
        }
    }
#endif
}
