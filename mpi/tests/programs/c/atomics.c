#include "check.h"

#include <complex.h>

enum { ELEMENTS = 3, WIDEST = 32 };

static const MPI_Op integer_ops[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                                     MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
static const MPI_Op *const logical_ops = integer_ops + 4, *const bitwise_ops = integer_ops + 7;
static const MPI_Op pair_ops[] = {MPI_MINLOC, MPI_MAXLOC};

/* Padding holds anything, so elements are compared by a function that knows their type. */
typedef bool Same(const void *, const void *, int count);

/* Applies each operation through each call, and expects what the host's reduction gives. */
static void reduce(const Window *w, MPI_Datatype type, size_t size, Same *same, const void *before,
                   const void *operand, const MPI_Op *ops, int op_count) {
    _Alignas(16) char expected[ELEMENTS * WIDEST], old[ELEMENTS * WIDEST], now[ELEMENTS * WIDEST];
    MPI_Aint there = at(w, right, 0);
    const int n = ELEMENTS;
    for (int op = 0; op < op_count; op++) {
        memcpy(expected, before, n * size);
        MPI_Reduce_local(operand, expected, n, type, ops[op]);
        for (int call = 0; call < 3; call++) {
            MPI_Accumulate(before, n, type, right, there, n, type, MPI_REPLACE, w->win);
            memset(old, 0, sizeof old);
            if (call == 0) MPI_Accumulate(operand, n, type, right, there, n, type, ops[op], w->win);
            if (call == 1)
                MPI_Get_accumulate(operand, n, type, old, n, type, right, there, n, type, ops[op],
                                   w->win);
            for (int i = 0; call == 2 && i < n; i++)
                MPI_Fetch_and_op((const char *)operand + i * size, old + i * size, type, right,
                                 there + i * size, ops[op], w->win);
            MPI_Get_accumulate(NULL, 0, type, now, n, type, right, there, n, type, MPI_NO_OP,
                               w->win);
            MPI_Win_flush(right, w->win);
            CHECK(call == 0 || same(old, before, n));
            CHECK(same(now, expected, n));
        }
    }
}

/* Each X(name, C type, MPI type, operations, their number). */
#define NUMBERS(X)                                                                                 \
    X(schar, signed char, MPI_SIGNED_CHAR, integer_ops, 10)                                        \
    X(ushort, unsigned short, MPI_UNSIGNED_SHORT, integer_ops, 2)                                  \
    X(int, int, MPI_INT, integer_ops, 10)                                                          \
    X(long, long, MPI_LONG, integer_ops, 10)                                                       \
    X(llong, long long, MPI_LONG_LONG, integer_ops, 2)                                             \
    X(int16, int16_t, MPI_INT16_T, integer_ops, 4)                                                 \
    X(uint64, uint64_t, MPI_UINT64_T, bitwise_ops, 3)                                              \
    X(aint, MPI_Aint, MPI_AINT, integer_ops, 4)                                                    \
    X(count, MPI_Count, MPI_COUNT, integer_ops, 4)                                                 \
    X(byte, unsigned char, MPI_BYTE, bitwise_ops, 3)                                               \
    X(truth, bool, MPI_C_BOOL, logical_ops, 3)                                                     \
    X(float, float, MPI_FLOAT, integer_ops, 4)                                                     \
    X(double, double, MPI_DOUBLE, integer_ops, 4)                                                  \
    X(ldouble, long double, MPI_LONG_DOUBLE, integer_ops, 4)                                       \
    X(fcomplex, float complex, MPI_C_FLOAT_COMPLEX, integer_ops, 2)                                \
    X(dcomplex, double complex, MPI_C_DOUBLE_COMPLEX, integer_ops, 2)

#define DEFINE_NUMBER(name, T, type, ops, op_count)                                                \
    static bool same_##name(const void *a, const void *b, int count) {                             \
        for (int i = 0; i < count; i++)                                                            \
            if (((const T *)a)[i] != ((const T *)b)[i]) return false;                              \
        return true;                                                                               \
    }                                                                                              \
    static void reduce_##name(const Window *w) {                                                   \
        T before[] = {(T)6, (T)0, (T)-3}, operand[] = {(T)5, (T)9, (T)2};                          \
        context(#type);                                                                            \
        reduce(w, type, sizeof(T), same_##name, before, operand, ops, op_count);                   \
    }

#define PAIRS(X)                                                                                   \
    X(short_int, short, MPI_SHORT_INT)                                                             \
    X(int_int, int, MPI_2INT)                                                                      \
    X(long_int, long, MPI_LONG_INT)                                                                \
    X(float_int, float, MPI_FLOAT_INT)                                                             \
    X(double_int, double, MPI_DOUBLE_INT)                                                          \
    X(ldouble_int, long double, MPI_LONG_DOUBLE_INT)

#define DEFINE_PAIR(name, T, type)                                                                 \
    typedef struct {                                                                               \
        T value;                                                                                   \
        int index;                                                                                 \
    } name;                                                                                        \
    static bool same_##name(const void *a, const void *b, int count) {                             \
        for (const name *x = a, *y = b; count--; x++, y++)                                         \
            if (x->value != y->value || x->index != y->index) return false;                        \
        return true;                                                                               \
    }                                                                                              \
    static void reduce_##name(const Window *w) {                                                   \
        name before[] = {{6, 1}, {4, 8}, {-3, 2}}, operand[] = {{5, 7}, {4, 3}, {2, 9}};           \
        context(#type);                                                                            \
        reduce(w, type, sizeof(name), same_##name, before, operand, pair_ops, 2);                  \
    }

#define REDUCE(name, ...) reduce_##name(&w);

NUMBERS(DEFINE_NUMBER)
PAIRS(DEFINE_PAIR)

FLAVOURED(numbers_reduce_as_on_the_host) {
    Window w = open_window(flavour, ELEMENTS * WIDEST);
    MPI_Win_lock_all(0, w.win);
    NUMBERS(REDUCE)
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

FLAVOURED(pairs_reduce_as_on_the_host) {
    Window w = open_window(flavour, ELEMENTS * WIDEST);
    MPI_Win_lock_all(0, w.win);
    PAIRS(REDUCE)
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Not left to the host's reduction, since MPICH 4.0 compares them as signed. */
CASE(unsigned_types_compare_as_unsigned) {
    MPI_Datatype types[] = {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UINT32_T,
                            MPI_UINT64_T};
    Window w = open_window(CREATE, 64);
    uint64_t largest = UINT64_MAX;
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < LENGTH(types); i++)
        MPI_Accumulate(&largest, 1, types[i], right, 8 * i, 1, types[i], MPI_MAX, w.win);
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < LENGTH(types); i++) EQUAL(w.bytes[8 * i], 255);
    close_window(&w);
}

FLAVOURED(compare_and_swap_of_every_width) {
    MPI_Datatype types[] = {MPI_BYTE, MPI_SHORT, MPI_INT, MPI_INT64_T};
    Window w = open_window(flavour, 64);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < LENGTH(types); i++) {
        int64_t zero = 0, five = 5, nine = 9, old[3] = {0};
        MPI_Aint there = at(&w, right, 8 * i);
        MPI_Compare_and_swap(&five, &zero, &old[0], types[i], right, there, w.win);
        MPI_Compare_and_swap(&nine, &zero, &old[1], types[i], right, there, w.win);
        MPI_Fetch_and_op(NULL, &old[2], types[i], right, there, MPI_NO_OP, w.win);
        MPI_Win_flush(right, w.win);
        EQUAL(old[0], 0);
        EQUAL(old[1], 5);
        EQUAL(old[2], 5);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

FLAVOURED(a_bulk_sum_meets_a_fetch_and_add) {
    enum { N = 200, WIDTH = 1024 };
    Window w = open_window(flavour, WIDTH * sizeof(int));
    int ones[WIDTH], last = -1, old;
    for (int i = 0; i < WIDTH; i++) ones[i] = 1;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < N && rank < 2; i++) {
        if (rank == 0) {
            MPI_Accumulate(ones, WIDTH, MPI_INT, 0, at(&w, 0, 0), WIDTH, MPI_INT, MPI_SUM, w.win);
            MPI_Win_flush(0, w.win);
        } else {
            MPI_Fetch_and_op(ones, &old, MPI_INT, 0, at(&w, 0, 0), MPI_SUM, w.win);
            MPI_Win_flush(0, w.win);
            CHECK(old > last);
            last = old;
        }
    }
    settle(&w);
    for (int i = 0; i < WIDTH && rank == 0; i++) EQUAL(w.ints[i], i ? N : 2 * N);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

FLAVOURED(every_rank_adds_to_every_other) {
    enum { N = 200 };
    Window w = open_window(flavour, 64);
    const double ones[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < N; i++)
        for (int peer = right; peer != rank; peer = (peer + 1) % ranks)
            MPI_Accumulate(ones, 8, MPI_DOUBLE, peer, at(&w, peer, 0), 8, MPI_DOUBLE, MPI_SUM,
                           w.win);
    settle(&w);
    for (int i = 0; i < 8; i++) CHECK(w.doubles[i] == (ranks - 1) * N);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}
