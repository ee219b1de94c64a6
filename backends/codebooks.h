// Where each codebook starts among the 16-bit entries of codebooks.def. Read as C, as C++ and as GLSL.
//
// An entry holds its elements from the lowest bits up: eight of 2 bits in IQ1 and IQ2, and four of 4 bits in IQ3. Each
// is the rank of a level among those that the format has.
#ifndef TW_CODEBOOKS_H
#define TW_CODEBOOKS_H

#define TW_CODEBOOK_IQ1 0u
#define TW_CODEBOOK_IQ2_S 2048u
#define TW_CODEBOOK_IQ2_XS 3072u
#define TW_CODEBOOK_IQ2_XXS 3584u
#define TW_CODEBOOK_IQ3_S 3840u
#define TW_CODEBOOK_IQ3_XXS 4352u
#define TW_CODEBOOK_ENTRIES 4608u

#endif
