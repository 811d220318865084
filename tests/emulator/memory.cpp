// Checks every access to global and shared memory: exact bounds, writes to inputs, and data races.
//
// The kernels are built to call AddressSanitizer on each access, and the linker routes those calls through here.
// A race is two accesses to one byte, one of them a write, with no barrier of a wide enough scope between them.
// So a missing barrier is found whatever order the threads happened to run in.
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <vector>

#include "state.h"

namespace machine {
namespace {

constexpr size_t MARGIN = 4096;  // around each buffer

struct Access { uint32_t moment, site; };
struct History { Access write, reads[2]; };

struct Buffer {
    std::string name;
    Use use;
    unsigned char *allocation, *start;
    size_t bytes;
    uint32_t block, rank;
    History* history;  // per byte; none where no race is possible
};

std::vector<Buffer> buffers;
std::vector<Moment> moments(1);
uintptr_t lowest = UINTPTR_MAX, highest;

// Sites are code addresses, relative to one in the same program so that they fit 32 bits.
uint32_t to_site(void* code) { return uintptr_t(code) - uintptr_t(&enter_kernel); }

std::string describe(uint32_t site) {
    char text[256];
    __sanitizer_symbolize_pc(reinterpret_cast<char*>(&enter_kernel) + int32_t(site), "%s:%l", text, sizeof text);
    const std::string path = text;
    return path.substr(path.rfind('/') + 1);
}

bool settled(Access access) { return !access.moment || precedes(moments[access.moment], now()); }

// The scope of the barrier that would order `access` before the running thread.
int distance(Access access) {
    const Moment &a = moments[access.moment], &b = now();
    return (a.cluster != b.cluster) + (a.block != b.block) + (a.block != b.block || a.thread / 32 != b.thread / 32);
}

void check_order(const Buffer& buffer, size_t byte, Access earlier, const char* did, Access later, const char* does) {
    if (settled(earlier)) return;
    const Moment& other = moments[earlier.moment];
    fail("%s: data race on byte %zu of %s: this thread %s it, and block %u, thread %u %s it at %s with no barrier between",
         describe(later.site).c_str(), byte, buffer.name.c_str(), does, other.block, other.thread, did,
         describe(earlier.site).c_str());
}

void record(const Buffer& buffer, size_t byte, Access access, bool writes) {
    History& history = buffer.history[byte];
    auto& reads = history.reads;
    check_order(buffer, byte, history.write, "wrote", access, writes ? "writes" : "reads");
    if (writes) {
        for (Access read : reads) check_order(buffer, byte, read, "read", access, "writes");
        history = {access};
    } else {
        // Of many unordered readers, keep the latest and the one farthest from it: a barrier that parts those
        // two from a later write is wide enough for the rest.
        const bool second = settled(reads[1]) || (!settled(reads[0]) && distance(reads[1]) <= distance(reads[0]));
        reads[second] = access;
    }
}

void check(uintptr_t address, size_t bytes, bool writes, void* code, uint32_t delivery = 0) {
    if (address < lowest || address >= highest) return;
    for (const Buffer& buffer : buffers) {
        const size_t first = address - uintptr_t(buffer.start);
        if (first + MARGIN >= buffer.bytes + 2 * MARGIN) continue;
        const uint32_t site = to_site(code);
        if (first > buffer.bytes || first + bytes > buffer.bytes)
            fail("%s: out of bounds: %s of %zu bytes at byte %td of %s, which has %zu", describe(site).c_str(),
                 writes ? "write" : "read", bytes, ptrdiff_t(first), buffer.name.c_str(), buffer.bytes);
        if (writes && buffer.use == Use::read_only)
            fail("%s: write to %s, which is read-only", describe(site).c_str(), buffer.name.c_str());
        if (buffer.use == Use::shared && buffer.block != now().block && !delivery) note_remote_access(buffer.rank);
        if (!buffer.history) return;
        if (!moment_number()) moment_number() = moments.size(), moments.push_back(now());
        const Access access = {delivery ? delivery : moment_number(), site};
        for (size_t byte = first; byte < first + bytes; ++byte) record(buffer, byte, access, writes);
        return;
    }
}

}  // namespace

bool precedes(const Moment& earlier, const Moment& later) {
    if (earlier.launch != later.launch) return true;
    if (earlier.cluster != later.cluster) return false;
    if (earlier.mailbox) return has_arrived(earlier);
    if (later.cluster_acquires > earlier.cluster_arrivals) return true;
    if (earlier.block != later.block) return later.known[rank_of(earlier.block)] > earlier.block_barriers;
    if (earlier.thread == later.thread || later.block_barriers > earlier.block_barriers) return true;
    return earlier.thread / 32 == later.thread / 32 && later.warp_barriers > earlier.warp_barriers;
}

void record_delivery(void* address, const Moment& delivery, void* code) {
    moments.push_back(delivery);
    check(uintptr_t(address), 4, true, code, moments.size() - 1);
}

void check_inside(const void* address, void* code) {
    for (const Buffer& buffer : buffers)
        if (uintptr_t(address) - uintptr_t(buffer.start) < buffer.bytes) return;
    fail("%s: out of bounds: a prefetch outside every array", describe(to_site(code)).c_str());
}

unsigned char* allocate(const std::string& name, Use use, size_t bytes, size_t offset, uint32_t block, uint32_t rank) {
    const size_t total = MARGIN + offset + bytes + MARGIN;
    auto* allocation = static_cast<unsigned char*>(malloc(total));
    unsigned char* start = allocation + MARGIN + offset;
    ASAN_POISON_MEMORY_REGION(allocation, total);
    ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    const bool may_race = use != Use::read_only && use != Use::flag;
    auto* history = may_race ? static_cast<History*>(calloc(bytes + 1, sizeof(History))) : nullptr;
    buffers.push_back({name, use, allocation, start, bytes, block, rank, history});
    lowest = std::min(lowest, uintptr_t(allocation));
    highest = std::max(highest, uintptr_t(allocation + total));
    return start;
}

void release_shared_memory() {
    for (; !buffers.empty() && buffers.back().use == Use::shared; buffers.pop_back()) {
        free(buffers.back().allocation);
        free(buffers.back().history);
    }
}

void check_outputs_written() {
    for (const Buffer& buffer : buffers)
        for (size_t byte = 0; buffer.use == Use::output && byte < buffer.bytes; ++byte)
            if (!buffer.history[byte].write.moment) fail("byte %zu of %s was never written", byte, buffer.name.c_str());
}

}  // namespace machine

#define ROUTE(name, bytes, writes, parameters, arguments)                   \
    extern "C" void __real___asan_##name parameters;                        \
    extern "C" void __wrap___asan_##name parameters {                       \
        machine::check(address, bytes, writes, __builtin_return_address(0)); \
        __real___asan_##name arguments;                                     \
    }
#define ROUTE_SIZE(bytes)                                            \
    ROUTE(load##bytes, bytes, false, (uintptr_t address), (address)) \
    ROUTE(store##bytes, bytes, true, (uintptr_t address), (address))

ROUTE_SIZE(1) ROUTE_SIZE(2) ROUTE_SIZE(4) ROUTE_SIZE(8) ROUTE_SIZE(16)
ROUTE(loadN, bytes, false, (uintptr_t address, size_t bytes), (address, bytes))
ROUTE(storeN, bytes, true, (uintptr_t address, size_t bytes), (address, bytes))
