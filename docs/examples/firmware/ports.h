/* A model's header has macros for each input and output by number, so no loop can visit them. */
#ifndef PORTS_H
#define PORTS_H

/* F(1) F(2) and so on, below `count`, which is at most 16. */
#define AFTER_FIRST(count, F) AFTER_FIRST_OF(count, F)
#define AFTER_FIRST_OF(count, F) AFTER_FIRST_##count(F)
#define AFTER_FIRST_0(F)
#define AFTER_FIRST_1(F)
#define AFTER_FIRST_2(F) AFTER_FIRST_1(F) F(1)
#define AFTER_FIRST_3(F) AFTER_FIRST_2(F) F(2)
#define AFTER_FIRST_4(F) AFTER_FIRST_3(F) F(3)
#define AFTER_FIRST_5(F) AFTER_FIRST_4(F) F(4)
#define AFTER_FIRST_6(F) AFTER_FIRST_5(F) F(5)
#define AFTER_FIRST_7(F) AFTER_FIRST_6(F) F(6)
#define AFTER_FIRST_8(F) AFTER_FIRST_7(F) F(7)
#define AFTER_FIRST_9(F) AFTER_FIRST_8(F) F(8)
#define AFTER_FIRST_10(F) AFTER_FIRST_9(F) F(9)
#define AFTER_FIRST_11(F) AFTER_FIRST_10(F) F(10)
#define AFTER_FIRST_12(F) AFTER_FIRST_11(F) F(11)
#define AFTER_FIRST_13(F) AFTER_FIRST_12(F) F(12)
#define AFTER_FIRST_14(F) AFTER_FIRST_13(F) F(13)
#define AFTER_FIRST_15(F) AFTER_FIRST_14(F) F(14)
#define AFTER_FIRST_16(F) AFTER_FIRST_15(F) F(15)

#endif
