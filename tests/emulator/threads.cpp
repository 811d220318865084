// Runs a grid one cluster at a time, each CUDA thread a fiber that yields only where it must wait.
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <deque>
#include <vector>

#include "state.h"

namespace machine {

Place place;

namespace {

constexpr size_t STACK_BYTES = 1 << 20;  // untouched pages cost nothing

// swapcontext makes a system call each time, and AddressSanitizer intercepts it and longjmp.
// `noipa` makes callers assume that a switch overwrites every scratch register.
using Context = void* [5];

struct Thread {
    Context context;
    Moment moment;
    uint32_t moment_number;
    bool done;
    const char* waits_at;
    int line;
    unsigned mask, from_lane;
    Word given, received;
};

struct Warp { unsigned live, waiting; };

struct Block {
    unsigned char* shared;
    std::vector<Warp> warps;
    unsigned waiting = 0, barriers = 0;
    int line = 0;
    uint32_t waits_needed = 0, waits_done = 0;  // cluster waits, before the block may give up its shared memory
};

std::deque<Thread> fibers;  // reused from cluster to cluster
std::vector<Block> blocks;
std::vector<unsigned> arrivals;  // threads that have arrived, per cluster barrier
Thread* running;
Context scheduler;
bool progress;
unsigned char filler;
Launch shape;
int current_kernel;
const Word* current_words;

__attribute__((noipa)) void jump(Context to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void transfer(Context from, Context to) {
    if (!__builtin_setjmp(from)) jump(to);
}

Block& own_block() { return blocks[cluster_rank()]; }
Warp& own_warp() { return own_block().warps[place.thread.x / 32]; }

void fiber_main() {
    for (;;) {
        transfer(running->context, scheduler);
        enter_kernel(current_kernel, current_words);
        own_warp().live &= ~(1u << place.thread.x % 32);
        running->done = progress = true;
    }
}

__attribute__((noipa)) void add_fiber() {
    static ucontext_t start;
    getcontext(&start);
    void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) fail("no memory for another thread's stack");
    start.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = STACK_BYTES};
    makecontext(&start, fiber_main, 0);
    running = &fibers.emplace_back();
    if (!__builtin_setjmp(scheduler)) setcontext(&start);
}

void select(Thread& thread) {
    running = &thread;
    place.thread.x = thread.moment.thread;
    place.block.x = thread.moment.block;
}

// Waits for the live lanes of `mask`. Whoever sees them all there hands out the values.
void meet_in_warp(const char* what, unsigned mask, int line) {
    const unsigned lane = place.thread.x % 32;
    if (!(mask >> lane & 1)) fail("kernel.cu:%d: the mask %08x of a %s leaves out its caller", line, mask, what);
    Warp& warp = own_warp();
    Thread* const self = running;
    const size_t first = cluster_rank() * shape.threads + place.thread.x - lane;
    self->mask = mask;
    warp.waiting |= 1u << lane;
    wait_until(what, line, [&] {
        const unsigned members = mask & warp.live;
        if (!(warp.waiting >> lane & 1)) return true;
        if (members & ~warp.waiting) return false;
        for (unsigned other = 0; other < 32; ++other)
            if (members >> other & 1 && (fibers[first + other].mask != mask || fibers[first + other].line != line))
                return false;
        for (unsigned other = 0; other < 32; ++other) {
            if (!(members >> other & 1)) continue;
            Thread& member = fibers[first + other];
            member.received = members >> member.from_lane & 1 ? fibers[first + member.from_lane].given : filler * 0x0101010101010101ull;
        }
        warp.waiting &= ~members;
        return true;
    });
}

void run_cluster(uint32_t launch, uint32_t cluster, bool backwards) {
    const size_t count = shape.cluster * shape.threads;
    blocks.assign(shape.cluster, {});
    arrivals.clear();
    for (uint32_t rank = 0; rank < shape.cluster; ++rank) {
        const uint32_t number = cluster * shape.cluster + rank;
        Block& block = blocks[rank];
        block.shared = allocate("shared memory", Use::shared, shape.shared_bytes, 0, number, rank);
        memset(block.shared, filler, shape.shared_bytes);
        block.warps.assign((shape.threads + 31) / 32, {});
        for (uint32_t index = 0; index < shape.threads; ++index) {
            Thread& thread = fibers[rank * shape.threads + index];
            thread.moment = {launch, cluster, number, index};
            thread.moment_number = 0;
            thread.done = false;
            block.warps[index / 32].live |= 1u << index % 32;
        }
    }
    for (;;) {
        Thread* stuck = nullptr;
        progress = false;
        for (size_t i = 0; i < count; ++i) {
            Thread& thread = fibers[backwards ? count - 1 - i : i];
            if (thread.done) continue;
            select(thread);
            transfer(scheduler, thread.context);
            if (!thread.done) stuck = &thread;
        }
        if (!stuck) break;
        if (progress) continue;
        select(*stuck);
        fail("kernel.cu:%d: divergent %s: some threads never reach it", stuck->line, stuck->waits_at);
    }
    for (uint32_t rank = 0; rank < shape.cluster; ++rank)
        if (blocks[rank].waits_done < blocks[rank].waits_needed)
            fail("the block of rank %u may exit while another block still uses its shared memory", rank);
    close_mailboxes();
    release_shared_memory();
}

}  // namespace

void wait_until(const char* what, int line, const std::function<bool()>& ready) {
    running->waits_at = what;
    running->line = line;
    progress = true;
    while (!ready()) transfer(running->context, scheduler);
    progress = true;
}

void run(int kernel, const Launch& launch, const Word* words, bool backwards, unsigned char poison) {
    static uint32_t launches;
    ++launches;
    shape = launch, current_kernel = kernel, current_words = words, filler = poison;
    place = {{0, 0, 0}, {0, 0, 0}, {unsigned(launch.threads), 1, 1}, {unsigned(launch.blocks), 1, 1}};
    while (fibers.size() < launch.cluster * launch.threads) add_fiber();
    const uint32_t clusters = launch.blocks / launch.cluster;
    for (uint32_t i = 0; i < clusters; ++i) run_cluster(launches, backwards ? clusters - 1 - i : i, backwards);
}

void fail(const char* format, ...) {
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    fprintf(stderr, "\nRunning kernel %d, block %u, thread %u.\n", current_kernel, place.block.x, place.thread.x);
    _exit(1);
}

Moment& now() { return running->moment; }
uint32_t& moment_number() { return running->moment_number; }
uint32_t rank_of(uint32_t block) { return block % shape.cluster; }
unsigned cluster_rank() { return rank_of(place.block.x); }
unsigned char* shared_memory() { return own_block().shared; }

void* in_block(const void* shared_address, unsigned rank) {
    if (rank >= shape.cluster) fail("rank %u is outside a cluster of %llu blocks", rank, shape.cluster);
    return blocks[rank].shared + (static_cast<const unsigned char*>(shared_address) - shared_memory());
}

void note_remote_access(uint32_t rank) {
    if (!now().cluster_waits) fail("shared memory of rank %u is used before that block is known to have started", rank);
    blocks[rank].waits_needed = std::max(blocks[rank].waits_needed, now().cluster_arrivals + 1);
}

void block_barrier(int line) {
    Block& block = own_block();
    if (block.waiting && block.line != line)
        fail("kernel.cu:%d: divergent block barrier: other threads wait at kernel.cu:%d", line, block.line);
    block.line = line;
    const unsigned passed = block.barriers;
    if (++block.waiting == shape.threads) block.waiting = 0, ++block.barriers;
    wait_until("block barrier", line, [&] { return block.barriers != passed; });
    ++running->moment.block_barriers;
    running->moment_number = 0;
}

void warp_barrier(unsigned mask, int line) {
    running->from_lane = 0;
    meet_in_warp("warp barrier", mask, line);
    ++running->moment.warp_barriers;
    running->moment_number = 0;
}

// As on the device, a shuffle orders no memory accesses.
Word shuffle(unsigned mask, Word value, unsigned from_lane, int line) {
    running->given = value;
    running->from_lane = from_lane;
    meet_in_warp("shuffle", mask, line);
    return running->received;
}

void cluster_arrive(bool releases) {
    Moment& moment = running->moment;
    if (moment.cluster_arrivals != moment.cluster_waits) fail("two cluster arrivals with no wait between them");
    if (arrivals.size() <= moment.cluster_arrivals) arrivals.push_back(0);
    ++arrivals[moment.cluster_arrivals++];
    if (releases) moment.cluster_releases = moment.cluster_arrivals;
    running->moment_number = 0;
}

void cluster_wait(int line) {
    Moment& moment = running->moment;
    if (moment.cluster_arrivals == moment.cluster_waits) fail("kernel.cu:%d: a cluster wait with no arrival", line);
    wait_until("cluster barrier", line, [&] { return arrivals[moment.cluster_waits] == shape.cluster * shape.threads; });
    own_block().waits_done = ++moment.cluster_waits;
    if (moment.cluster_releases == moment.cluster_waits) moment.cluster_acquires = moment.cluster_waits;
    running->moment_number = 0;
}

}  // namespace machine
