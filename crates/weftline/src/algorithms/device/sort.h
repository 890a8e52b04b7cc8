// The scatter that moves the keys, and their values, in one pass of the sort.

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
        // The lanes that agree with this one in a bit. From C, the compiler makes twice the instructions of it.
        u32 agreeing;
        asm volatile("{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1; @!set not.b32 %0, %0; }"
                     : "=r"(agreeing) : "r"(digit & bit));
        peers &= agreeing;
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

// Sorts a tile in group memory, so that each digit's keys are then written side by side. A value is `WORDS` of the
// type `Word`, which follow one by one.
KERNEL sort_scatter(u64 len, u32 pass, u32 flip, BOOKS, GLOBAL const Key* RESTRICT keys, GLOBAL Key* RESTRICT sorted_keys
#if WORDS
                    , GLOBAL const Word* RESTRICT values, GLOBAL Word* RESTRICT sorted_values
#endif
) {
    SHARED Staged staged[TILE];
    SHARED Ranking ranking;
    // For each digit, what turns a place in the tile into a place in the output.
    SHARED u64 offsets[DIGITS];
    SHARED ScanRoom room;
    u64 tile = take_tile(), start = tile * TILE;

    // A warp has a stretch of the tile, and takes 32 keys of it at a time.
    u32 first = WARP * 32 * RUN + LANE;
    int left = filled(len, start, TILE) - (int)ITEM, left_in_warp = filled(len, start, TILE) - (int)first;
    Key own[RUN];
    FOR_RUN(k) own[k] = padding(flip);
    FOR_FILLED(k, 32, left_in_warp, { own[k] = (keys + start + first)[32 * k]; })
    u64 target = known_place(tile);
    UNROLL for (u32 digit = 0; digit < DIGITS; digit += 32) {
        ranking.places[WARP][digit + LANE] = 0;
#if !CUDA
        ranking.lanes[WARP][digit + LANE] = 0;
#endif
    }
    sync_warp();
    FOR_RUN(k) atomic_add(&ranking.places[WARP][digit_of(own[k], pass, flip)], 1u);
    sync_group();

    // Read back below, so that the compiler works out each digit again. To keep them, it would spill registers.
    SHARED volatile u32 same_pass;
    if (ITEM == 0) same_pass = pass;
    u32 total = 0;
    UNROLL for (u32 warp = 0; warp < WARPS; warp++) total += ranking.places[warp][ITEM];
    announce(tile, total);
    u32 next = scan_group(total, &room).before;
    offsets[ITEM] = target - next;
    UNROLL for (u32 warp = 0; warp < WARPS; warp++) {
        u32 in_warp = ranking.places[warp][ITEM];
        ranking.places[warp][ITEM] = next;
        next += in_warp;
    }
    sync_group();

    pass = same_pass;
    u32 places[RUN];
    FOR_RUN(k) {
        places[k] = take_place(digit_of(own[k], pass, flip), &ranking);
        staged[places[k]] = own[k];
    }
    // As late as can be, so that the earlier tiles have had time.
    offsets[ITEM] += awaited_place(tile, total);
    sync_group();
    u32 digits[RUN];
    FOR_FILLED(k, GROUP_ITEMS, left, {
        Key key = (Key)staged[k * GROUP_ITEMS + ITEM];
        digits[k] = digit_of(key, pass, flip);
        sorted_keys[offsets[digits[k]] + ITEM + k * GROUP_ITEMS] = key;
    })

#if WORDS
    for (u64 word = 0; word < WORDS; word++) {
        Word loaded[RUN] = {0};
        FOR_FILLED(k, 32, left_in_warp, { loaded[k] = values[(start + first + 32 * k) * WORDS + word]; })
        sync_group();
        FOR_RUN(k) staged[places[k]] = loaded[k];
        sync_group();
        FOR_FILLED(k, GROUP_ITEMS, left, {
            u64 place = offsets[digits[k]] + ITEM + k * GROUP_ITEMS;
            sorted_values[place * WORDS + word] = (Word)staged[k * GROUP_ITEMS + ITEM];
        })
    }
#endif
}
