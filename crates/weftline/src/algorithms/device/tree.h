// The sum of all earlier tiles, from a tree of totals with 32 children to a node.
//
// Level 0 has each tile's total, and each higher level the totals of the complete runs of 32 below it. What precedes a
// tile is the earlier siblings of the tile and of its ancestors, so the order of additions depends only on the tile's
// index. Decoupled look-back adds whatever is ready, which would give floats other bits from run to run.
//
// On CUDA one launch does everything: a group publishes its total, and waits for the nodes that it needs. Tiles are
// handed out in the order in which groups start, and a node needs only earlier tiles, so every wait is for a group that
// is running. OpenCL promises no progress to a group that another waits for, so earlier launches fill the tree there.

// The index of a level's first node.
FUNCTION u64 level_start(u64 tiles, u32 level) {
    u64 start = 0;
    for (u32 below = 0; below < level; below++) start += tiles >> 5 * below;
    return start;
}

#if CUDA

// Word 0 counts the groups that have started. A node is one word for each 32 bits of its total, with bit 32 set once
// they are there, so it needs no fence. All start as zero.
typedef volatile u64 Tree;
#define NODE_WORDS (sizeof(Sum) / 4)

FUNCTION u64 take_tile(Tree* tree) {
    SHARED u64 tile;
    if (ITEM == 0) tile = atomicAdd((u64*)tree, 1);
    sync_group();
    return tile;
}

FUNCTION void write_node(Tree* tree, u64 node, Sum total) {
    u32 parts[NODE_WORDS];
    memcpy(parts, &total, sizeof total);
    UNROLL for (u32 k = 0; k < NODE_WORDS; k++) tree[1 + node * NODE_WORDS + k] = 1ull << 32 | parts[k];
}

FUNCTION Sum read_node(Tree* tree, u64 node) {
    u32 parts[NODE_WORDS];
    UNROLL for (u32 k = 0; k < NODE_WORDS; k++) {
        u64 word;
        do word = tree[1 + node * NODE_WORDS + k];
        while (word >> 32 == 0);
        parts[k] = (u32)word;
    }
    Sum total;
    memcpy(&total, parts, sizeof total);
    return total;
}

// Writes the tile's node, and each ancestor's that this tile completes. One warp calls it.
FUNCTION void publish(Tree* tree, u64 tile, Sum total) {
    for (u64 level = 0, index = tile;; level++, index /= 32) {
        u64 node = level_start(GROUPS, level) + index;
        if (LANE == 31) write_node(tree, node, total);
        if (index % 32 != 31) return;
        total = scan_warp(LANE == 31 ? total : read_node(tree, node - 31 + LANE), 0);
    }
}

#else

typedef Sum Tree;
#define take_tile(tree) GROUP
#define read_node(tree, node) tree[node]

// Makes a level from the one below, with an item for each node.
KERNEL tree_level(GLOBAL const Tree* RESTRICT below, GLOBAL Tree* RESTRICT level, u64 nodes) {
    u64 node = GROUP * GROUP_ITEMS + ITEM;
    if (node >= nodes) return;
    Sum sums[32];
    for (u32 k = 0; k < 32; k++) sums[k] = below[node * 32 + k];
    for (u32 width = 16; width > 0; width /= 2)
        for (u32 k = 0; k < width; k++) sums[k] = sums[2 * k] + sums[2 * k + 1];
    level[node] = sums[0];
}

#endif

// The launch has a group for each tile. Each warp adds up one level, and the highest level comes first.
FUNCTION Sum sum_before_tile(GLOBAL Tree* tree, u64 tile, Sum total, LOCAL ScanRoom* room) {
#if CUDA
    if (WARP == 0) publish(tree, tile, total);
#endif
    u32 level = WARPS - 1 - WARP;
    u64 index = tile >> 5 * level;
    Sum sibling = 0;
    if (LANE < index % 32) sibling = read_node(tree, level_start(GROUPS, level) + index / 32 * 32 + LANE);
    return scan_group(sibling, room).total;
}
