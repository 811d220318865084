// What the scheduler (threads.cpp), the memory checks (memory.cpp), mailboxes.cpp and main.cpp share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "machine.h"

namespace machine {

// For each block of the cluster, how many of its barriers a thread has heard of through mailboxes.
using Knowledge = std::array<uint32_t, 16>;

// A stretch of one thread's run between two synchronizations, with the count of each kind it has passed.
struct Moment {
    uint32_t launch, cluster, block, thread;
    uint32_t warp_barriers, block_barriers, cluster_arrivals, cluster_waits;
    uint32_t cluster_releases, cluster_acquires;  // the last arrival, and the last wait, that ordered memory accesses
    uint32_t mailbox, use;  // for the delivery of a word: the mailbox's number from 1, and which use of it
    Knowledge known;
};

struct Launch { Word blocks, threads, cluster, shared_bytes; };

// threads.cpp
void run(int kernel, const Launch& launch, const Word* words, bool backwards, unsigned char poison);
Moment& now();
uint32_t rank_of(uint32_t block);
void wait_until(const char* what, int line, const std::function<bool()>& ready);
uint32_t& moment_number();  // 0 until the memory checks have numbered the present moment
void note_remote_access(uint32_t rank);

// memory.cpp
enum class Use : Word { read_only, updated, output, scratch, flag, shared };
// `offset` is the address modulo 16. `block` and `rank` name the owner of shared memory.
unsigned char* allocate(const std::string& name, Use use, size_t bytes, size_t offset, uint32_t block = 0, uint32_t rank = 0);
void release_shared_memory();
void check_outputs_written();
bool precedes(const Moment& earlier, const Moment& later);
void record_delivery(void* address, const Moment& delivery, void* code);

// mailboxes.cpp
bool has_arrived(const Moment& delivery);
void close_mailboxes();

}  // namespace machine
