// CUB's algorithms behind C functions, each of which gives a CUDA status.
#include <cub/cub.cuh>

// As in `mod.rs`.
enum Algorithm { SCAN, SUM, SORT, SORT_BY_KEY, HISTOGRAM, COMPACT };

struct Job {
    Algorithm algorithm;
    int len;
    unsigned *first, *second, *result, *by_product;
    void* scratch;
    size_t scratch_bytes;
};

#define TRY(call) \
    if (cudaError_t status = call) return status

// With no scratch, CUB only says how much it needs.
static cudaError_t enqueue(Job& job) {
    auto& [algorithm, len, first, second, result, by_product, scratch, bytes] = job;
    switch (algorithm) {
        case SCAN: return cub::DeviceScan::InclusiveSum(scratch, bytes, (float*)first, (float*)result, len);
        case SUM: return cub::DeviceReduce::Sum(scratch, bytes, (float*)first, (float*)result, len);
        case SORT: return cub::DeviceRadixSort::SortKeys(scratch, bytes, first, result, len);
        case SORT_BY_KEY: return cub::DeviceRadixSort::SortPairs(scratch, bytes, first, by_product, second, result, len);
        case HISTOGRAM:
            return cub::DeviceHistogram::HistogramEven(scratch, bytes, (unsigned char*)first, result, 257, 0, 256, 4 * len);
        case COMPACT: return cub::DeviceSelect::Flagged(scratch, bytes, first, second, result, by_product, len);
    }
    return cudaErrorInvalidValue;
}

// Each input has `len` words; `second` may be null. `close_job` must follow, even if this fails.
extern "C" int open_job(Job** made, int device, int algorithm, int len, const unsigned* first, const unsigned* second) {
    Job& job = *(*made = new Job{(Algorithm)algorithm, len});
    size_t bytes = len * sizeof(unsigned);
    TRY(cudaSetDevice(device));
    for (unsigned** array : {&job.first, &job.second, &job.result, &job.by_product}) TRY(cudaMalloc(array, bytes));
    TRY(cudaMemcpy(job.first, first, bytes, cudaMemcpyDefault));
    if (second) TRY(cudaMemcpy(job.second, second, bytes, cudaMemcpyDefault));
    TRY(enqueue(job));
    return cudaMalloc(&job.scratch, job.scratch_bytes);
}

extern "C" int enqueue_job(Job* job) { return enqueue(*job); }

extern "C" int wait_for_jobs() { return cudaStreamSynchronize(0); }

extern "C" int read_result(Job* job, unsigned* words, size_t len) {
    return cudaMemcpy(words, job->result, len * sizeof(unsigned), cudaMemcpyDefault);
}

extern "C" void close_job(Job* job) {
    for (unsigned* array : {job->first, job->second, job->result, job->by_product}) cudaFree(array);
    cudaFree(job->scratch);
    delete job;
}
