//! The rules of image commands.

use crate::support::*;

const ZERO: &[usize] = &[0; 3];
const PIXEL: &[usize] = &[1; 3];

#[test]
fn every_kind_of_image_has_its_extent() {
    let rig = Rig::new();
    for (kind, extent) in [
        (CL_MEM_OBJECT_IMAGE1D, [5, 1, 1]),
        (CL_MEM_OBJECT_IMAGE1D_BUFFER, [5, 1, 1]),
        (CL_MEM_OBJECT_IMAGE1D_ARRAY, [5, 3, 1]),
        (CL_MEM_OBJECT_IMAGE2D, [5, 3, 1]),
        (CL_MEM_OBJECT_IMAGE2D_ARRAY, [5, 3, 2]),
        (CL_MEM_OBJECT_IMAGE3D, [5, 3, 2]),
    ] {
        let pixels: Vec<u32> = (0..extent.iter().product::<usize>() as u32).collect();
        let [image, other] = [(); 2].map(|()| {
            let store = if kind == CL_MEM_OBJECT_IMAGE1D_BUFFER { rig.zeros(5) } else { null_mut() };
            rig.image_of(kind, extent, CL_UNSIGNED_INT8, CL_MEM_READ_WRITE, store)
        });
        let (input, output) = (rig.holding(&pixels), rig.zeros(pixels.len()));
        let mut faults = vec![(vec![], extent.to_vec()), (ZERO.to_vec(), vec![])];
        for (d, size) in extent.into_iter().enumerate() {
            let with = |base: &[usize], value| (0..3).map(|i| if i == d { value } else { base[i] }).collect::<Vec<_>>();
            faults.push((with(ZERO, size), PIXEL.to_vec()));
            faults.push((with(ZERO, usize::MAX), PIXEL.to_vec()));
            faults.push((ZERO.to_vec(), with(PIXEL, size + 1)));
            faults.push((ZERO.to_vec(), with(PIXEL, 0)));
        }
        for (origin, region) in &faults {
            for command in [
                fill_image(image, &[0; 4], origin, region),
                copy_image(image, other, origin, ZERO, region),
                copy_image(image, other, ZERO, origin, region),
                buffer_to_image(input, image, 0, origin, region),
                image_to_buffer(image, output, 0, origin, region),
            ] {
                assert_eq!(rig.verdict(&command), CL_INVALID_VALUE, "{kind:#x} {origin:?} {region:?}");
            }
        }
        if kind == CL_MEM_OBJECT_IMAGE1D_BUFFER {
            // PoCL 3.1 crashes in valid commands on such an image, with or without the layer.
            ok(rig.recording(&fill_image(image, &[0; 4], ZERO, &extent)));
            continue;
        }
        let commands = [
            buffer_to_image(input, image, 0, ZERO, &extent),
            fill_image(image, &[9; 4], &extent.map(|size| size - 1), PIXEL),
            copy_image(image, other, ZERO, ZERO, &extent),
            image_to_buffer(other, output, 0, ZERO, &extent),
        ];
        if kind == CL_MEM_OBJECT_IMAGE1D_ARRAY && rig.is_nvidia() {
            // The driver refuses this valid copy to several layers.
            assert_eq!((rig.recording(&commands[0]), commands[0].enqueue(rig.queue)), (0, CL_INVALID_VALUE));
            continue;
        }
        for (index, command) in commands.iter().enumerate() {
            assert_eq!(command.enqueue(rig.queue), 0, "the driver refuses command {index} on {kind:#x}");
        }
        ok(fill(output, &[0], 1, 0, pixels.len() * 4).enqueue(rig.queue));
        for image in [image, other] {
            ok(fill_image(image, &[0; 4], ZERO, &extent).enqueue(rig.queue));
        }
        ok(Buffer::of(&rig, &commands).replay());
        assert_eq!(rig.read(output), [&pixels[..pixels.len() - 1], &[0x0909_0909]].concat(), "{kind:#x}");
    }
}

#[test]
fn images_must_be_images_and_fills_need_a_colour() {
    let rig = Rig::new();
    let (buffer, image) = (rig.zeros(4), rig.image(CL_MEM_OBJECT_IMAGE2D, [2, 2, 1]));
    for (not_image, not_buffer) in [(null_mut(), null_mut()), (buffer, image)] {
        for command in [
            fill_image(not_image, &[0; 4], ZERO, PIXEL),
            copy_image(not_image, image, ZERO, ZERO, PIXEL),
            copy_image(image, not_image, ZERO, ZERO, PIXEL),
            buffer_to_image(buffer, not_image, 0, ZERO, PIXEL),
            buffer_to_image(not_buffer, image, 0, ZERO, PIXEL),
            image_to_buffer(not_image, buffer, 0, ZERO, PIXEL),
            image_to_buffer(image, not_buffer, 0, ZERO, PIXEL),
        ] {
            assert_eq!(rig.verdict(&command), CL_INVALID_MEM_OBJECT);
        }
    }
    assert_eq!(rig.verdict(&fill_image(image, &[], ZERO, PIXEL)), CL_INVALID_VALUE);
}

#[test]
fn copies_need_one_format_and_no_overlap() {
    let rig = Rig::new();
    let image = rig.image(CL_MEM_OBJECT_IMAGE2D, [4, 4, 1]);
    let signed = rig.image_of(CL_MEM_OBJECT_IMAGE2D, [4, 4, 1], CL_SIGNED_INT8, CL_MEM_READ_WRITE, null_mut());
    let to = |to, origin: [usize; 3]| rig.verdict(&copy_image(image, to, ZERO, &origin, &[2, 2, 1]));
    assert_eq!(to(signed, [0; 3]), CL_IMAGE_FORMAT_MISMATCH);
    assert_eq!([to(image, [1, 1, 0]), to(image, [2, 1, 0]), to(image, [1, 2, 0])], [CL_MEM_COPY_OVERLAP, 0, 0]);
    ok(to(rig.image(CL_MEM_OBJECT_IMAGE3D, [2, 2, 2]), [0, 0, 1]));
}

#[test]
fn the_buffer_of_a_transfer_must_hold_the_pixels_and_not_be_the_image() {
    let rig = Rig::new();
    let buffer = rig.zeros(12);
    let wide = rig.image_of(CL_MEM_OBJECT_IMAGE2D, [2, 1, 1], CL_FLOAT, CL_MEM_READ_WRITE, null_mut());
    let view = rig.image_of(CL_MEM_OBJECT_IMAGE1D_BUFFER, [12, 1, 1], CL_UNSIGNED_INT8, CL_MEM_READ_WRITE, buffer);
    for (image, offset, code) in [
        (wide, 16, 0),
        (wide, 17, CL_INVALID_VALUE),
        (wide, usize::MAX, CL_INVALID_VALUE),
        (view, 16, CL_INVALID_MEM_OBJECT),
    ] {
        assert_eq!(rig.verdict(&buffer_to_image(buffer, image, offset, ZERO, &[2, 1, 1])), code);
        assert_eq!(rig.verdict(&image_to_buffer(image, buffer, offset, ZERO, &[2, 1, 1])), code);
    }
}
