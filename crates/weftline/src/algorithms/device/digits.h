// The digits of a radix sort. Each pass orders `Key`s stably by their byte number `pass`, called their digit.
//
// A tile is `RUN` keys for each item of a group, and a chunk is `chunk_tiles` tiles. A group has as many items as there
// are digits, so item `d` keeps the books of digit `d`.

#define TILE (GROUP_ITEMS * RUN)
#define DIGITS 256

#define SIGN_BIT ((Key)1 << (8 * sizeof(Key) - 1))

// Digits are in the order of `digit ^ flip`, where `flip` has the sign bit in the pass that sees it. Negative floats are
// in the reverse order of their other bits.
FUNCTION u32 digit_of(Key key, u32 pass, u32 flip) {
    u32 byte = byte_of(sizeof(Key) > 4 ? (u32)((u64)key >> pass / 4 * 32) : (u32)key, pass % 4);
    return IS_FLOAT && key & SIGN_BIT ? byte ^ (DIGITS - 1) ^ flip : byte;
}

// What fills the last tile. It has the last digit, so it stays behind the real keys.
FUNCTION Key padding(u32 flip) {
    return !IS_FLOAT ? (Key)~(Key)0 : flip ? (Key)SIGN_BIT : (Key)~SIGN_BIT;
}
