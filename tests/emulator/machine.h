// What kernels see of the emulated GPU. It includes no library header, which keeps builds quick.
#pragma once

namespace machine {

using Word = unsigned long long;
struct Index { unsigned x, y, z; };
struct Place { Index thread, block, threads, blocks; };

extern Place place;  // of the running thread

// `line` identifies the call: threads that meet must come from the same one.
void block_barrier(int line);
void warp_barrier(unsigned mask, int line);
Word shuffle(unsigned mask, Word value, unsigned from_lane, int line);
void cluster_arrive(bool releases);
void cluster_wait(int line);
void open_mailbox(void* mailbox, int line);
void send_word(void* place, unsigned rank, void* mailbox, unsigned word, int line);
void receive(void* mailbox, unsigned bytes, unsigned phase, int line);

void check_inside(const void* address, void* code);  // of an array, without reading it

unsigned cluster_rank();
unsigned char* shared_memory();
void* in_block(const void* shared_address, unsigned rank);
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

// Defined beside the kernels.
void enter_kernel(int kernel, const Word* words);

}  // namespace machine
