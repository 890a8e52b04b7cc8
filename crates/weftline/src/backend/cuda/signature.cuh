// Put after a source to describe its kernels' parameters. `signature.rs` adds the numbers, and reads the answers.

template <class _T> struct __weftline_number { static const int __scalar = 0, __lanes = 1; };
template <class _T> struct __weftline_number<const _T> : __weftline_number<_T> {};
template <class _T> struct __weftline_number<volatile _T> : __weftline_number<_T> {};
template <class _T> struct __weftline_number<const volatile _T> : __weftline_number<_T> {};
#define __WEFTLINE_NUMBER(_T, _Scalar, _Lanes) \
    template <> struct __weftline_number<_T> { static const int __scalar = _Scalar, __lanes = _Lanes; };

// `void`, and a struct that is only declared, have a size of 0.
template <class _T, bool = true> struct __weftline_layout { static const int __size = 0, __alignment = 0; };
template <class _T> struct __weftline_layout<_T, (sizeof(_T[1]) > 0)> {
    static const int __size = sizeof(_T), __alignment = alignof(_T);
};

// The kinds are 0 for a value, 1 for a pointer and 2 for a pointer to const.
template <class _T> struct __weftline_data { static const int __kind = 0; typedef _T __type; };
template <class _T> struct __weftline_data<_T*> { static const int __kind = 1; typedef _T __type; };
template <class _T> struct __weftline_data<const _T*> { static const int __kind = 2; typedef _T __type; };

template <int _Kind, int _OwnSize, int _Size, int _Alignment, int _Scalar, int _Lanes, class _T>
struct __weftline_parameter;
template <class _T, class _Data = typename __weftline_data<_T>::__type> struct __weftline_facts {
    typedef __weftline_parameter<
        __weftline_data<_T>::__kind, sizeof(_T), __weftline_layout<_Data>::__size, __weftline_layout<_Data>::__alignment,
        __weftline_number<_Data>::__scalar, __weftline_number<_Data>::__lanes, _T> __type;
};

template <class... _Parameters> struct __weftline_list {};
template <class... _T> __device__ __weftline_list<typename __weftline_facts<_T>::__type...> __weftline_describe(void (*)(_T...));
template <class _List> __global__ void __weftline_answer() {}
