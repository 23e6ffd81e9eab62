// The real CPU plugin, throwing C++ exceptions through the C API. The test defines REAL and a SLOT_ for each
// function that is named here. A program that is one word says what compiling it is to throw.

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

typedef size_t *Words;
typedef void *(*Function)(Words);

static size_t real[512], table[512];
static std::atomic<int> alive;

// Counts the exceptions and the stack frames that have not been destroyed.
struct Counted {
  Counted() { alive++; }
  Counted(const Counted &) { alive++; }
  virtual ~Counted() { alive--; }
};
struct Second : Counted, std::runtime_error {
  Second() : std::runtime_error("a second base") {}
};
struct Shared : Counted, virtual std::exception {
  const char *what() const noexcept override { return "a virtual base"; }
};

static void *compile(Words args) {
  Words program = (Words)args[3];
  std::string word((char *)program[2], program[3]);
  Counted frame;
  if (word == "plain") throw std::out_of_range("index 7 of 3");
  if (word == "second") throw Second();
  if (word == "virtual") throw Shared();
  if (word == "rethrown") std::rethrow_exception(std::make_exception_ptr(Second()));
  if (word == "string") throw "a bare string";
  if (word == "bytes") throw std::runtime_error("caf\xe9");
  if (word == "number") throw 7;
  if (word == "object") throw Counted();
  if (word == "memory") throw std::bad_alloc();
  if (word == "alive") throw std::runtime_error(std::to_string(alive - 1) + " alive");
  return ((Function)real[SLOT_PJRT_Client_Compile])(args);
}

// Throws for an array of seven elements, and says how many exceptions the thread still takes for uncaught.
static void *upload(Words args) {
  if (args[6] == 1 && ((Words)args[5])[0] == 7) {
    throw std::invalid_argument("no sevens, " + std::to_string(std::uncaught_exceptions()) + " uncaught");
  }
  return ((Function)real[SLOT_PJRT_Client_BufferFromHostBuffer])(args);
}

static void *no_chips(Words) { throw std::runtime_error("No chips detected in the cluster"); }
static void *refuse(Words) { throw std::runtime_error("the firmware is too old"); }

extern "C" const void *GetPjrtApi() {
  const char *setting = getenv("THROW_IN");
  std::string place = setting ? setting : "";
  if (place == "GetPjrtApi") refuse(nullptr);
  if (table[0]) return table;
  auto get = (const size_t *(*)())dlsym(dlopen(REAL, RTLD_NOW), "GetPjrtApi");
  memcpy(real, get(), *get());
  memcpy(table, real, sizeof table);
  table[SLOT_PJRT_Client_Compile] = (size_t)compile;
  table[SLOT_PJRT_Client_BufferFromHostBuffer] = (size_t)upload;
  if (place == "no chips") table[SLOT_PJRT_Client_Create] = (size_t)no_chips;
  if (place == "PJRT_Client_Create") table[SLOT_PJRT_Client_Create] = (size_t)refuse;
  if (place == "PJRT_Plugin_Initialize") table[SLOT_PJRT_Plugin_Initialize] = (size_t)refuse;
  if (place == "PJRT_Buffer_Destroy") table[SLOT_PJRT_Buffer_Destroy] = (size_t)refuse;
  if (place == "PJRT_LoadedExecutable_Execute") table[SLOT_PJRT_LoadedExecutable_Execute] = (size_t)refuse;
  return table;
}
